"""The loss plot."""

import io

import numpy as np
from matplotlib.figure import Figure

from fusereid_training.loop.trainer import History


def loss_plot(history: History) -> bytes:
    """A PNG of each loss over the run, averaged into at most 200 points."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "step", "ylabel": "loss", "yscale": "log"})
    for name in sorted({name for step in history for name in step} - {"progress"}):
        points = np.array([(number, step[name]) for number, step in enumerate(history, 1) if name in step])
        axes.plot(*np.transpose([run.mean(0) for run in np.array_split(points, min(200, len(points)))]), label=name)
    axes.legend()
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=90)
    return file.getvalue()
