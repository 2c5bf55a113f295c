"""`compare` and `evaluate`: the folds, the verdict and the report."""
