"""The pictures of `fusereid evaluate --report`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fusereid.contact_sheet import contact_sheet, framed
from fusereid.features import Integers
from fusereid.files import new_folder
from fusereid.imaging import Pixels
from fusereid.site import spread_over
from fusereid_training.evaluation import Evaluation, Rankings
from fusereid_training.metrics import score
from fusereid_training.open_set import Outcomes

SHOWN_QUERIES, SHOWN_RESULTS = 12, 10
CMC_RANKS = range(1, 21)


def write_pictures(out: Path, evaluation: Evaluation, rankings: Rankings, outcomes: dict[str, Outcomes]) -> None:
    """The sheets show people, so only its owner can read the folder."""
    queries, gallery = evaluation.queries[1], evaluation.gallery[1]
    with new_folder(out, 0o700) as folder:
        figure = Figure(figsize=(6, 4.5), layout="constrained")
        axes = figure.subplots(subplot_kw={"xlabel": "rank", "ylabel": "queries matched, %", "xticks": (1, 5, 10, 20)})
        for name, found in rankings.items():
            scores = score(found, queries, gallery, CMC_RANKS)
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

        shown = [_top(evaluation, row, order) for row, order in enumerate(rankings["re-ranked"])]
        missed = np.flatnonzero(gallery.people[[top[0] for top in shown]] != queries.people)
        for name, rows in (("results", np.arange(len(shown))), ("misses", missed)):
            if sheet := [_row(evaluation, row, shown[row]) for row in rows[spread_over(len(rows), SHOWN_QUERIES)]]:
                contact_sheet(sheet).save(folder / f"{name}.png")


def _top(evaluation: Evaluation, row: int, order: Integers) -> Integers:
    query, found = evaluation.queries[1][row], evaluation.gallery[1][order]
    counted: Integers = order[(found.people != query.people) | (found.cameras != query.cameras)]
    return counted[:SHOWN_RESULTS].copy()


def _row(evaluation: Evaluation, row: int, top: Integers) -> list[Pixels]:
    """The query, then its results: in green if they are the same person, and in red if not."""
    query, size = evaluation.split.queries[row], evaluation.manifest.size
    results = (evaluation.split.gallery[place] for place in top)
    return [query.pixels(size)] + [
        framed(crop.pixels(size), "limegreen" if crop.person == query.person else "red") for crop in results
    ]
