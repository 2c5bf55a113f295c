"""Readers of the user's files. They end in a `Task`, and know nothing of Keras."""
