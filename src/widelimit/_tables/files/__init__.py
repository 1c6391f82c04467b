"""Reading a table from a file, in any of the supported formats."""
