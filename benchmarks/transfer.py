"""Adapt a model to a data set whose person ids are stripped from the file names, and score it before and after.

usage: python benchmarks/transfer.py BUNDLE DIR WORK [--crops N] [options of `fusereid adapt`]

BUNDLE must never have trained on DIR. `--crops` keeps a random N of DIR's training crops.
"""

import argparse
import hashlib
import subprocess
import sys
import time
from pathlib import Path

from fusereid.folders import find_crops


def fusereid(*arguments: object) -> str:
    command = [sys.executable, "-m", "fusereid", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def strip_labels(source: Path, out: Path, most: int | None = None) -> Path:
    """Copy the training split into a folder per camera, under hashes that hide both person and order."""
    named = {hashlib.sha256(crop.path.name.encode()).hexdigest()[:16]: crop for crop in find_crops(source)}
    for name in sorted(named)[:most]:
        (out / named[name].camera).mkdir(parents=True, exist_ok=True)
        (out / named[name].camera / f"{name}.jpg").write_bytes(named[name].read())
    return out


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("model", "folder", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--crops", type=int)
    given, options = parser.parse_known_args()
    site = strip_labels(given.folder, given.work / "site", given.crops)
    print("before", fusereid("evaluate", given.folder, "--model", given.model, "--json"), end="", flush=True)
    started = time.monotonic()
    fusereid("adapt", site, "--model", given.model, "--out", given.work / "adapted", *options)
    print(f"adapted in {(time.monotonic() - started) / 60:.1f} minutes")
    print("after", fusereid("evaluate", given.folder, "--model", given.work / "adapted", "--json"), end="")


if __name__ == "__main__":
    main()
