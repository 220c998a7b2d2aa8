"""Runs the command line as `python -m softly`."""

import sys

from softly._cli import main

sys.exit(main())
