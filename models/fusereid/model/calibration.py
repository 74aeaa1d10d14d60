"""What a bundle says of how its distances turn into probabilities."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

USUAL_DOUBT = 0.02
"""What flaws and lookalikes add to the distance of an ordinary match, as a share of that to a stranger."""


class Calibration(BaseModel):
    """The log-odds of a match are intercept + slope × the distance, as a share of that to a stranger."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    revision: Literal[2]
    intercept: float
    slope: float
    gallery_size: int = Field(gt=0)
    """The size of the gallery that it was fitted on."""
    stranger: float = Field(gt=0)
    """The usual distance between strangers."""

    @model_validator(mode="before")
    @classmethod
    def _restated(cls, fields: Any) -> Any:
        """A curve with no revision was fitted on distances that held no doubt. Move it out by the usual doubt."""
        if isinstance(fields, dict) and "revision" not in fields:
            return fields | {"revision": 2, "intercept": fields["intercept"] - USUAL_DOUBT * fields["slope"]}
        return fields
