"""From a distance to the chance that two crops show the same person."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from fusereid.features import Floats

UNRELATED = 2**0.5
"""The distance between unrelated unit vectors, and so between strangers on the cameras of training."""
PRIOR_CROPS = 10
"""A gallery of about this many crops is half believed: so few may all be the person sought."""


class Calibration(BaseModel):
    """A logistic curve over the distance, fitted on people held out of training."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    intercept: float
    slope: float
    gallery_size: int
    """The size of the gallery that it was fitted on."""

    def probability(self, distance: Floats, gallery_size: int, strangers: Floats) -> Floats:
        """`strangers` are global distances from the query to a sample of the gallery.

        On cameras unlike those of training, everyone lies closer to everyone, so distances are stretched until
        strangers lie where they should. The odds also fall in proportion as the gallery outgrows the fitted one.
        """
        usual = (strangers.sum() + PRIOR_CROPS * UNRELATED) / (len(strangers) + PRIOR_CROPS)
        stretched = distance * max(1.0, UNRELATED / usual)
        crowding = np.log(max(1.0, gallery_size / self.gallery_size))
        chance: Floats = (1 + np.tanh((self.intercept + self.slope * stretched - crowding) / 2)) / 2
        return chance
