"""From a distance to the chance that two crops show the same person."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from fusereid.features import Floats


class Calibration(BaseModel):
    """A logistic curve over the distance, fitted on people held out of training."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    intercept: float
    slope: float
    gallery_size: int
    """The size of the gallery that it was fitted on."""

    def probability(self, distance: Floats, gallery_size: int) -> Floats:
        """The odds fall in proportion as the gallery outgrows that one: more strangers, more look-alikes."""
        crowding = np.log(max(1.0, gallery_size / self.gallery_size))
        chance: Floats = (1 + np.tanh((self.intercept + self.slope * distance - crowding) / 2)) / 2
        return chance
