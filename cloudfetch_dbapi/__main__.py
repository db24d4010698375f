"""The command line, as `python -m cloudfetch_dbapi`."""

import sys

from .cli import main

sys.exit(main())
