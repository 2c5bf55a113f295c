"""The fitted model and its file: load, predict, monitor and export."""
