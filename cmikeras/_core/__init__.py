"""What every other part builds on: attributes, checks, linear algebra, shuffles and files."""
