"""The preprocessor: typed columns in, a matrix out."""
