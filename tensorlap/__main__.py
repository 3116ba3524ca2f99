"""`python -m tensorlap`."""

import sys

from tensorlap.cli import main

if __name__ == "__main__":
    sys.exit(main())
