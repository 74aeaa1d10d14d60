"""A site's own crops."""

from dataclasses import replace
from pathlib import Path

from fusereid.datasets.crop import Crop
from fusereid.datasets.folders import describe, find_crops
from fusereid.terminal.console import console
from fusereid_training.data.thinning import thin_tracks


def unlabelled(folder: Path, layout: str | None = None) -> list[Crop]:
    """Person labels are dropped here, so that nothing after can learn from them."""
    crops = [replace(crop, person=None) for crop in find_crops(folder, layout=layout)]
    console.print(f"{folder}: {describe(crops)}")
    return thin_tracks(crops)
