"""The analysis and the result type behind each section of a report."""
