"""The commands of the core."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from fusereid.errors import FusereidError
from fusereid.terminal.cli import OutOption

_Numbers = Annotated[
    str | None,
    typer.Option(metavar="A,B,C", help="For each channel, in the model's order.", show_default="ImageNet's"),
]


def import_model(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="A re-ID model: crops in, vectors out.")],
    out: OutOption,
    size: Annotated[
        str | None, typer.Option(metavar="HxW", help="Height and width.", show_default="the graph's, or 256x128")
    ] = None,
    channels: Annotated[Literal["rgb", "bgr"], typer.Option(case_sensitive=False, help="Their order.")] = "rgb",
    range: Annotated[
        Literal["0-1", "0-255"] | None,
        typer.Option(help="Of the pixels, before --mean and --std. Given alone, it means plain pixels."),
    ] = None,
    mean: _Numbers = None,
    std: _Numbers = None,
    output: Annotated[str | None, typer.Option(metavar="NAME", help="The output that holds the features.")] = None,
    parts: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="An output that holds a vector for each part, from the head down."),
    ] = None,
    crops: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Crops to quantise it on, and to score it on if labelled.")
    ] = None,
) -> None:
    """Make a bundle from an ONNX re-ID model that was trained elsewhere."""
    from fusereid.datasets.folders import find_crops
    from fusereid.machine.files import require_unused
    from fusereid.model.importing.importer import FEWEST_CROPS, write_import
    from fusereid.model.importing.original import Options, Original
    from fusereid.model.importing.samples import drawn_sample, sample_of
    from fusereid.terminal.console import console

    require_unused(out)
    options = Options(_size(size), channels, range, _numbers("--mean", mean), _numbers("--std", std), output, parts)
    found = find_crops(crops) if crops else []
    if 0 < len(found) < FEWEST_CROPS:
        raise FusereidError(f"{crops} has {len(found)} crops, and it takes {FEWEST_CROPS} to quantise a model")
    try:
        original = Original(model, options)
        sample = sample_of(found, original.size) if found else None
        write_import(original, out, drawn_sample(original.size), sample, console.print)
    except FusereidError as error:
        raise FusereidError(f"cannot import {model}: {error}") from None
    console.print(f"Wrote {out}")


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"([1-9]\d{0,2})[x×,]([1-9]\d{0,2})", text)):
        raise FusereidError(f"--size takes a height and a width under 1,000, such as 256x128, and not {text}")
    return int(sides[1]), int(sides[2])


def _numbers(option: str, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise FusereidError(f"{option} takes numbers with commas between them, and not {text}") from None
