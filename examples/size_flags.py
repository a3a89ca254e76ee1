"""Prints one of our named sizes as flags, so that a stock `transformer` can match it."""

import contextlib
import sys

with contextlib.redirect_stdout(sys.stderr):  # fairseq logs to stdout while it loads
    from fairseq_natlev.errors import flag
    from fairseq_natlev.models.config import SIZES

size = SIZES[sys.argv[1]]
print(*(flag(name) if value is True else f"{flag(name)} {value}" for name, value in size.items()))
