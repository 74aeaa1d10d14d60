"""The pictures of `fusereid evaluate --report`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fusereid.machine.files import new_folder
from fusereid.model.features import Integers
from fusereid.model.imaging import Pixels
from fusereid.search.site import spread_over
from fusereid.terminal.contact_sheet import contact_sheet, framed
from fusereid_training.evaluation.metrics import summarise
from fusereid_training.evaluation.open_set import Outcomes
from fusereid_training.evaluation.scoring import Evaluation, Placings

SHOWN_QUERIES = 12
CMC_RANKS = range(1, 21)


def write_pictures(out: Path, evaluation: Evaluation, placings: Placings, outcomes: dict[str, Outcomes]) -> None:
    """The sheets show people, so only its owner can read the folder."""
    with new_folder(out, 0o700) as folder:
        figure = Figure(figsize=(6, 4.5), layout="constrained")
        axes = figure.subplots(subplot_kw={"xlabel": "rank", "ylabel": "queries matched, %", "xticks": (1, 5, 10, 20)})
        for name, found in placings.items():
            scores = summarise(found, CMC_RANKS)
            axes.plot(CMC_RANKS, [scores[f"rank-{k}"] for k in CMC_RANKS], label=name)
        axes.legend()
        figure.savefig(folder / "cmc.png")

        if outcomes:
            figure = Figure(figsize=(5, 5), layout="constrained")
            axes = figure.subplots(subplot_kw={"xlabel": "top result's probability", "ylabel": "share that are right"})
            axes.plot([0, 1], [0, 1], ":", color="grey")
            for name, each in outcomes.items():
                axes.plot(*each.reliability()[:2], "o-", label=name)
            axes.legend()
            figure.savefig(folder / "reliability.png")

        shown = placings["re-ranked"]
        missed = np.flatnonzero([each.places[0] > 1 for each in shown])
        for name, rows in (("results", np.arange(len(shown))), ("misses", missed)):
            if sheet := [_row(evaluation, row, shown[row].top) for row in rows[spread_over(len(rows), SHOWN_QUERIES)]]:
                contact_sheet(sheet).save(folder / f"{name}.png")


def _row(evaluation: Evaluation, row: int, top: Integers) -> list[Pixels]:
    """The query, then its results: in green if they are the same person, and in red if not."""
    query, size = evaluation.split.queries[row], evaluation.manifest.size
    results = (evaluation.split.gallery[place] for place in top)
    return [query.pixels(size)] + [
        framed(crop.pixels(size), "limegreen" if crop.person == query.person else "red") for crop in results
    ]
