"""A site's own crops."""

from dataclasses import replace
from pathlib import Path

from fusereid.console import console
from fusereid.crop import Crop
from fusereid.folders import describe, find_crops
from fusereid_training.adaptation.thinning import thin_tracks


def unlabelled(folder: Path) -> list[Crop]:
    """Person labels are dropped here, so that nothing after can learn from them."""
    crops = [replace(crop, person=None) for crop in find_crops(folder)]
    console.print(f"{folder}: {describe(crops)}")
    return thin_tracks(crops)
