"""`python -m cmikeras`."""

import sys

from cmikeras.cli import main

if __name__ == "__main__":
    sys.exit(main())
