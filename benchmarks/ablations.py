"""The paper's Tables 1 and 2 and its study of the number of parts, each row with the same number of steps.

usage: python benchmarks/ablations.py SOURCE TARGET WORK [--epochs N] [--people N]

TARGET has Market-1501's layout. The crops of its first `--people` training people are adapted to, with the ids
stripped, and its test split is scored. Finished rows are kept in WORK, so repeating the command resumes.
"""

import argparse
from pathlib import Path

from fusereid.datasets.folders import find_crops
from fusereid.machine.cores import one_blas_thread
from transfer import learn, scores, strip_labels

GAP = "parts = 0\nfusion = false"
PAF = "global_branch = false\nfusion = false"
# Name, [network] settings, [invariance] settings or None for the source alone, and the paper's rank-1 / mAP.
ROWS = [
    ("GAP", GAP, None, "65.7 / 31.9"),
    ("PAF", PAF, None, "75.7 / 49.5"),
    ("AFF", "", None, "77.6 / 57.0"),
    ("Inv + GAP", GAP, "", "81.2 / 65.4"),
    ("Inv + PAF", PAF, "", "86.4 / 76.6"),
    ("Inv + GAP + PAF", "fusion = false", "", "87.4 / 78.1"),
    ("Inv + AFF", "", "", "90.6 / 82.2"),
    ("Inv + AFF, mini-batch", "", "memory = false", "76.4 / 66.2"),
    *((f"Inv + AFF, P = {parts}", f"parts = {parts}", "", "") for parts in (2, 4, 8)),
]
RECIPE = """
base = "plain"
[network]
backbone = "resnet18.tv_in1k"
height = 128
width = 64
{network}
[schedule]
epochs = {epochs}
people_per_batch = 8
head_rate = 1
[invariance]
{invariance}
[export]
held_out = 0
"""


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("source", "target", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--epochs", type=float, default=4.5, help="passes over the target's crops")
    parser.add_argument("--people", type=int, default=130)
    given = parser.parse_args()
    crops = find_crops(given.target)
    people = set(sorted({crop.person for crop in crops})[: given.people])
    crops = [crop for crop in crops if crop.person in people]
    site = strip_labels(crops, given.work / "site")
    one_blas_thread()
    print("| Method | Rank-1 / mAP | The paper, from Duke |\n| --- | --- | --- |")
    for number, (name, network, invariance, published) in enumerate(ROWS):
        recipe, bundle, result = (given.work / f"{number}{ending}" for ending in (".toml", "", ".txt"))
        # Without a target, an epoch is a pass over the source.
        epochs = given.epochs * (len(crops) / len(find_crops(given.source)) if invariance is None else 1)
        recipe.write_text(RECIPE.format(network=network, epochs=epochs, invariance=invariance or ""))
        if not bundle.exists():
            adapting = [] if invariance is None else ["--target", site]
            learn("train", "--source", given.source, *adapting, "--recipe", recipe, "--out", bundle)
        if not result.exists():
            result.write_text(*scores(bundle, given.target, corrections=[False]))
        print(f"| {name} | {result.read_text()} | {published} |", flush=True)


if __name__ == "__main__":
    main()
