"""`python training/train.py …` is `fusereid train …`."""

import sys

from fusereid.terminal.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
