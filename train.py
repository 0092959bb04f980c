"""python train.py CONFIG [--set key=value]...: the same as `cup-unfold train`."""

import sys

from unfold.cli import run

if __name__ == "__main__":
    run(["train", *sys.argv[1:]])
