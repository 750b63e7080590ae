"""Reading, validating and migrating results.json."""
