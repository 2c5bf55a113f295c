"""`cmikeras.compare`: the contest, the verdict and the report."""
