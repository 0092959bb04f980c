"""`python -m unfold`: the same as `cup-unfold`."""

from unfold.cli import run

run()
