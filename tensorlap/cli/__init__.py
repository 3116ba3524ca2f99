"""The command line. It is the only part of the package that prints."""

from tensorlap.cli.process import main

__all__ = ["main"]
