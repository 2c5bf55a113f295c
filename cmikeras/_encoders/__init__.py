"""The networks that methods train, and the frozen models that come before them."""
