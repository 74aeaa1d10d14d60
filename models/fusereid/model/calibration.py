"""What a bundle says of how its distances turn into probabilities."""

from pydantic import BaseModel, ConfigDict, Field


class Calibration(BaseModel):
    """A logistic curve over a distance as a share of that to the gallery's median stranger."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    intercept: float
    slope: float
    gallery_size: int = Field(gt=0)
    """The size of the gallery that it was fitted on."""
    stranger: float = Field(gt=0)
    """The usual distance to a stranger, which stands in for those that a small gallery lacks."""
