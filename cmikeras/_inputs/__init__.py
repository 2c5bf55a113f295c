"""From what a user brings to arrays and labels, and the encoders that take them."""
