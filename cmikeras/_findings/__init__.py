"""What a model might lean on, when nobody has named it: for `scan`, and for `compare` to cure."""
