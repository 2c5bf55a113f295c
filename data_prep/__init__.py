"""Commands that fetch, verify and cache the data sets. Run them with `python -m`."""
