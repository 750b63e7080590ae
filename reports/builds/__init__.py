"""The build pipeline: from a study to its results and an up-to-date output directory."""
