"""The memory of the running process."""

import resource
import sys


def peak_megabytes():
    """A child process starts from its parent's peak, so keep the parent small."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
