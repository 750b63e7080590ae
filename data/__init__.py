"""Reading a file or a DataFrame into a typed table, with a log of the conversions."""
