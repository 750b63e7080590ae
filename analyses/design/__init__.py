"""Design matrix construction from raw columns, with transformations fitted on training rows."""
