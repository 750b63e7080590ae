"""The text, tables and styles of a report: Jinja templates and the Python formatters that they call."""
