"""The paper's Tables 1 and 2 and its study of the number of parts, each row at the same budget.

usage: python benchmarks/ablations.py SOURCE TARGET WORK [MINUTES]

TARGET has Market-1501's layout: its training split is adapted to with the ids stripped, and its test split scored.
Finished rows are kept in WORK, so the command can be repeated to resume.
"""

import json
import sys
from pathlib import Path

from transfer import fusereid, strip_labels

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
    *((f"Inv + AFF, P = {parts}", f"parts = {parts}", "", "") for parts in (1, 2, 4, 8)),
]


def main(source: Path, target: Path, work: Path, minutes: str = "10") -> None:
    site = strip_labels(target, work / "site")
    print("| Method | Rank-1 / mAP | The paper, from Duke |\n| --- | --- | --- |")
    # A row with no limit on time fills the StarGAN's cache first, so that no compared row pays for it.
    (work / "styles.toml").write_text("[schedule]\nepochs = 0.01\n")
    if not (work / "styles").exists():
        fusereid(
            "train", "--source", source, "--target", site, "--recipe", work / "styles.toml", "--out", work / "styles"
        )
    for number, (name, network, invariance, published) in enumerate(ROWS):
        recipe, bundle = work / f"{number}.toml", work / str(number)
        recipe.write_text(f"[network]\n{network}\n[invariance]\n{invariance or ''}\n")
        if not bundle.exists():
            adapting = [] if invariance is None else ["--target", site]
            fusereid("train", "--source", source, *adapting, "--recipe", recipe, "--out", bundle, "--minutes", minutes)
        scores = json.loads(fusereid("evaluate", target, "--model", bundle, "--json"))["re-ranked"]
        print(f"| {name} | {scores['rank-1']:.1f} / {scores['mAP']:.1f} | {published} |", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), *sys.argv[4:])
