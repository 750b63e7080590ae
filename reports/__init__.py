"""The study model, the pipeline, figures and renderers."""
