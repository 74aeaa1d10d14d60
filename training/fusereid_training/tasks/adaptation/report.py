"""What an adaptation leaves for its user to judge it by. It shows crops, so it stays out of the bundle."""

from pathlib import Path

import numpy as np

from fusereid.model.imaging import Pixels
from fusereid.terminal.contact_sheet import contact_sheet
from fusereid_training.evaluation.metrics import Labels

SHOWN_CLUSTERS, SHOWN_CROPS = 24, 10
_GUIDE = """
- `across cameras` counts the clusters that two cameras or more have seen. It should settle near the number of
  people who passed more than one camera.
- `clustered %`, `separation` (the silhouette of the clusters that span cameras) and `mutual %` (how often a crop's
  five nearest in other cameras name it back) should rise. They are measured on the crops that were trained on, so they
  show progress and are not an accuracy.
- `clusters.png` shows random clusters of the last round, one to a row. A row should be one person.

The picture shows people: keep this folder as private as the crops.
"""


def report_folder(out: Path) -> Path:
    folder = out.resolve().with_name(f"{out.resolve().name}.report")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def write_report(folder: Path, rounds: list[dict[str, float]], pixels: Pixels, labels: Labels) -> None:
    table = [list(rounds[0]), ["---"] * len(rounds[0]), *(map(str, signs.values()) for signs in rounds)]
    lines = ["# Adaptation report", "", *(f"| {' | '.join(row)} |" for row in table), _GUIDE]
    (folder / "report.md").write_text("\n".join(lines), encoding="utf-8")

    source = np.random.default_rng(0)
    rows = []
    for person in source.permutation(labels.people.max() + 1)[:SHOWN_CLUSTERS]:
        shown = source.permutation(np.flatnonzero(labels.people == person))[:SHOWN_CROPS]
        rows.append(pixels[shown[labels.cameras[shown].argsort()]])
    contact_sheet(rows).save(folder / "clusters.png")
