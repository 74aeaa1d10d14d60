"""Adapt a model to a data set whose person ids are stripped from the file names, and score it before and after.

usage: python benchmarks/transfer.py BUNDLE DIR WORK [--crops N] [options of `fusereid adapt`]

BUNDLE must never have trained on DIR. `--crops` keeps a random N of DIR's training crops.
"""

import argparse
import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fusereid.datasets.crop import Crop
from fusereid.datasets.folders import find_crops, find_split
from fusereid.machine.cores import one_blas_thread
from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder
from fusereid_training.evaluation.scoring import Evaluation
from harness import run_fusereid


def learn(*arguments: object) -> None:
    run_fusereid(*arguments, capture_output=False, check=True)


def scores(model: Path, folder: Path, corrections: Sequence[bool] = (False, True)) -> list[str]:
    """Rank-1 / mAP, re-ranked: without the camera correction, which the papers do not have, and with it."""
    bundle = Bundle.open(model)
    evaluation = Evaluation.of(find_split(folder), bundle.manifest, Embedder.open(bundle))
    found = (replace(evaluation, correct=correct).scores()["re-ranked"] for correct in corrections)
    return [f"{each['rank-1']:.1f} / {each['mAP']:.1f}" for each in found]


def strip_labels(crops: Sequence[Crop], out: Path, most: int | None = None) -> Path:
    """Copy crops into a folder per camera, under hashes that hide both person and order."""
    named = {hashlib.sha256(crop.path.name.encode()).hexdigest()[:16]: crop for crop in crops}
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
    site = strip_labels(find_crops(given.folder), given.work / "site", given.crops)
    one_blas_thread()
    started = time.monotonic()
    learn("adapt", site, "--model", given.model, "--out", given.work / "adapted", *options)
    print(f"adapted in {(time.monotonic() - started) / 60:.1f} minutes")
    for name, model in (("before", given.model), ("after", given.work / "adapted")):
        print("{}: {}, and {} with camera correction".format(name, *scores(model, given.folder)), flush=True)


if __name__ == "__main__":
    main()
