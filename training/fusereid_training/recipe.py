"""Recipes: every setting of a training run, read from TOML. The values here are the default recipe."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator, model_validator

from fusereid.errors import FusereidError, explain

BUILT_IN = Path(__file__).with_name("recipes")
REMOVED = {
    "export.favour_parts": "the fusion gate now leans to the parts from the start",
    "schedule.refine_from": "refined parts now learn from the start",
}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class NetworkSettings(Section):
    backbone: str = "resnet34.tv_in1k"
    """A timm ResNet, with the tag of its ImageNet weights."""
    pretrained: bool = True
    stages: int = Field(3, ge=3, le=4)
    """Residual stages kept. The fourth costs about half of the time."""
    blocks: tuple[PositiveInt, ...] = (2,)
    """The most blocks kept in each stage, from the first on. Stages left out keep all of theirs.

    One block fewer in the first stage pays for the widened layer.
    """
    widened: int = Field(1024, ge=0)
    """Channels of a 1×1 convolution after the last stage. Zero leaves it out."""
    drop_path: float = Field(0.15, ge=0, lt=1)
    """Chance that a crop skips a block in training. It rises from zero to this by the end of the fourth stage."""
    cubic_pooling: bool = True
    """Pool by the cubic mean (GeM), which favours small strong details, in place of the plain mean."""
    height: int = Field(192, ge=32)
    width: int = Field(96, ge=16)
    detail: tuple[PositiveInt, PositiveInt] | None = (128, 64)
    """A smaller height and width to read crops at. The network enlarges them, so sharp and soft cameras look alike.

    `[]` reads them at full size.
    """
    dimensions: int = Field(256, ge=8)
    """Width of each part and of the global feature."""
    global_branch: bool = True
    parts: int = Field(6, ge=0)
    """Zero switches the part branch off."""
    refined_parts: bool = True
    part_graph: bool = True
    fusion: bool = True
    """Without it, the global feature and the parts are concatenated."""

    @field_validator("detail", mode="before")
    @classmethod
    def _empty_is_none(cls, detail: object) -> object:
        return None if detail == [] else detail  # TOML has no null.

    @model_validator(mode="after")
    def _has_branches(self) -> Self:
        if not (self.global_branch or self.parts):
            raise ValueError("the network needs global_branch or parts")
        if self.fusion and not (self.global_branch and self.parts):
            raise ValueError("fusion needs both global_branch and parts; set fusion = false")
        return self

    @property
    def size(self) -> tuple[int, int]:
        """Of the crops that the network is given."""
        return self.detail or (self.height, self.width)


class ScheduleSettings(Section):
    epochs: float = Field(100, gt=0)
    """Passes over the crops. `--epochs` or `--minutes` replaces it. Raising it lets a run go on."""
    most_epochs: float = Field(1000, gt=0)
    """The most passes that `--minutes` may buy. A run on few crops then ends early, before it learns them by heart."""
    people_per_batch: int = Field(16, ge=2)
    crops_per_person: int = Field(4, ge=2)
    learning_rate: float = Field(6e-4, gt=0)
    head_rate: float = Field(3, gt=0)
    """How many times faster than the backbone the new layers learn."""
    weight_decay: float = Field(0.05, ge=0)
    warm_up: float = Field(0.08, gt=0, lt=1)
    decay: float = Field(0.4, gt=0, le=1)
    """The last share of the run, over which the learning rate falls to nothing. Until then it is constant."""
    enlarge_from: float = Field(0.7, ge=0, lt=1)
    """The share of the run that learns from crops at `network.detail`, not enlarged, which is much faster."""

    @property
    def batch(self) -> int:
        return self.people_per_batch * self.crops_per_person


class AugmentationSettings(Section):
    shift: float = Field(0.06, ge=0, le=0.5)
    """Largest shift and change of scale, as a share of the crop."""
    stretch: float = Field(0.15, ge=0, le=0.5)
    """Largest change of width alone, as between one detector's boxes and another's."""
    cut: float = Field(0.15, ge=0, le=1)
    """Chance that up to 40% of a crop is cut off from below, as when a desk or the frame's edge hides the legs."""
    loose: float = Field(0.12, ge=0, le=1)
    """Chance that the box is up to half as large again as the person."""
    letterboxed: float = Field(0.08, ge=0, le=1)
    """Chance of black, grey or white bars at the sides, as when a crop was padded to a square."""
    drawn_on: float = Field(0.1, ge=0, le=1)
    """Chance that a tracker's box and label are drawn on the crop."""
    covered: float = Field(0.12, ge=0, le=1)
    """Chance that someone else stands in front."""
    dim: float = Field(0.12, ge=0, le=1)
    """Chance of dim, tinted light."""
    twins: float = Field(0.4, ge=0, lt=1)
    """The share of labelled people drawn with red and blue swapped, who then count as new people."""
    colour: float = Field(0.15, ge=0, le=1)
    """Largest change of brightness and contrast. Colour casts get a third of it."""
    erase: float = Field(0.4, ge=0, le=1)
    """Chance that a rectangle is hidden."""


class LossSettings(Section):
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    scale: float = Field(14, gt=0)
    """Multiplies the cosines that the identity classifiers give."""
    margin: float = Field(0.3, ge=0)
    parts: float = Field(1, ge=0)
    whole: float = Field(0.5, ge=0)
    """Weighs the global feature's own identity loss."""
    places: float = Field(0.5, ge=0)
    """Weighs the loss that teaches refined pooling where each part went when a crop was moved or cut."""
    triplet: float = Field(1, ge=0)
    aligned: float = Field(1, ge=0)
    attention: float = Field(0.1, ge=0)
    teacher: float = Field(2, ge=0)
    """Weighs what `--teacher` has to say."""


class InvarianceSettings(Section):
    head: int = Field(4096, ge=8)
    """Width of the training head that feeds the memory."""
    memory: bool = True
    """Without it, a crop is contrasted with its own batch alone."""
    memory_megabytes: int = Field(2048, gt=0)
    keep: float = Field(0.6, ge=0, lt=1)
    """The share of a slot that an update keeps, by the end of the run. It grows from zero."""
    temperature: float = Field(0.05, gt=0)
    neighbours: int = Field(6, ge=0)
    neighbours_from: float = Field(0.2, ge=0, le=1)
    """The share of the run that learns from the source alone, until features are good enough to find neighbours by."""
    refresh_epochs: float = Field(0.7, gt=0)
    """Passes over the target between refills of the whole memory."""
    target_share: float = Field(0.5, gt=0, lt=1)


class StarGanSettings(Section):
    steps: int = Field(1000, ge=0)
    """Zero switches camera invariance off."""
    width: int = Field(16, ge=2)
    blocks: int = Field(3, ge=1)
    learning_rate: float = Field(5e-4, gt=0)


class AdaptationSettings(Section):
    round_epochs: float = Field(0.7, gt=0)
    """Passes over the crops between clusterings. Lowering it gives fresher clusters and leaves less time to train."""
    temperature: float = Field(0.06, gt=0)
    memory: float = Field(0.3, ge=0, le=1)
    """The share of a centre that an update keeps."""
    teacher_steps: float = Field(30, ge=1)
    """About how many steps the teacher averages over."""
    within: float = Field(0.5, ge=0)
    clusters: float = Field(1, ge=0)
    refinement: float = Field(0.5, ge=0, le=1)
    """The share of a crop's cluster label that its parts decide."""
    invariance: float = Field(0.3, ge=0)
    """Weighs the paper's exemplar and neighbourhood terms."""
    parts: float = Field(1, ge=0)


class ExportSettings(Section):
    held_out: float = Field(0.04, ge=0, le=0.5)
    """The share of people kept out of training, to fit the ranking and the probabilities on."""
    dimensions: int = Field(256, ge=8)
    part_dimensions: int = Field(128, ge=8)


class Recipe(Section):
    seed: int = Field(0, ge=0)
    network: NetworkSettings = NetworkSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    loss: LossSettings = LossSettings()
    invariance: InvarianceSettings = InvarianceSettings()
    stargan: StarGanSettings = StarGanSettings()
    adaptation: AdaptationSettings = AdaptationSettings()
    export: ExportSettings = ExportSettings()

    def changed(self, changes: dict[str, Any]) -> Self:
        """A copy with some settings replaced. `changes` is laid out as a recipe file is."""
        values = self.model_dump()
        for name, change in changes.items():
            section = values.get(name)
            values[name] = section | change if isinstance(section, dict) and isinstance(change, dict) else change
        if removed := [f"{name} is gone, since {REMOVED[name]}" for name in _flattened(values) if name in REMOVED]:
            raise FusereidError(f"{'; '.join(removed)}. Delete it from the recipe")
        try:
            return self.model_validate(values)
        except ValidationError as error:
            raise FusereidError(explain(error.errors())) from None

    def flattened(self) -> dict[str, Any]:
        """Every setting, under a name such as `schedule.epochs`."""
        return _flattened(self.model_dump())


def load_recipe(name: str, usual: str = "default") -> Recipe:
    """Read a built-in recipe by name, or a TOML file. What it leaves out is as in its `base`, or else in `usual`."""
    built_in = {path.stem: path for path in BUILT_IN.glob("*.toml")}
    choices = ", ".join(sorted(built_in))
    path = built_in.get(name, Path(name))
    if not path.is_file():
        raise FusereidError(f"{name} is neither a file nor a built-in recipe ({choices})")
    try:
        changes = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise FusereidError(f"{path} is not TOML in UTF-8: {error}") from None
    base = changes.pop("base", None if name in built_in else usual)
    if base not in (None, *built_in):
        raise FusereidError(f"{path}: base must be a built-in recipe ({choices})")
    try:
        return (load_recipe(base) if base else Recipe()).changed(changes)
    except FusereidError as error:
        raise FusereidError(f"{path}: {error}") from None


def _flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat
