"""The commands that make and score models."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from fusereid.cli import DeviceOption, ModelOption
from fusereid_training.clock import Clock

Out = Annotated[Path, typer.Option(metavar="BUNDLE", help="The folder to write the model to.")]
RecipeOption = Annotated[str | None, typer.Option(metavar="NAME|FILE", help="A built-in recipe or a TOML file.")]
Minutes = Annotated[float | None, typer.Option(min=0.1, help="Fit the whole run into this wall-clock time.")]


def train(
    source: Annotated[list[Path], typer.Option(metavar="DIR", help="Labelled crops. Repeat for several sets.")],
    out: Out,
    target: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Unlabelled crops to adapt to, by the paper's method.")
    ] = None,
    recipe: RecipeOption = None,
    minutes: Minutes = None,
) -> None:
    """Train a model on labelled crops. Repeat the command to resume a run that was stopped."""
    clock = Clock(minutes)
    from fusereid_training import train as training
    from fusereid_training.recipe import load_recipe

    training.train(source, load_recipe(recipe or ("paper" if target else "default")), out, clock, target)


def adapt(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The site's crops: a folder for each camera, or a CSV.")
    ],
    out: Out,
    model: ModelOption = None,
    recipe: RecipeOption = None,
    minutes: Minutes = None,
) -> None:
    """Adapt a model to a site's own cameras, with no labels. Repeat the command to resume."""
    clock = Clock(minutes)
    from fusereid.bundle import Bundle
    from fusereid_training import adapt as adaptation
    from fusereid_training.recipe import load_recipe

    adaptation.adapt(folder, Bundle.open(model), load_recipe(recipe or "adapt"), out, clock)


def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Labelled crops that the model never trained on.")],
    model: ModelOption = None,
    device: DeviceOption = "auto",
    precision: Annotated[
        Literal["int8", "float"] | None, typer.Option(show_default="int8 on a CPU, float on a GPU")
    ] = None,
    query_top: Annotated[float, typer.Option(min=0.1, max=1, help="Cut each query to this top share.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")] = False,
) -> None:
    """Score a model by the Market-1501 protocol, with and without the aligned re-rank."""
    from rich.console import Console
    from rich.table import Table

    from fusereid.bundle import Bundle
    from fusereid.embedder import Embedder
    from fusereid.folders import find_split
    from fusereid_training import evaluation

    bundle = Bundle.open(model)
    embedder = Embedder.open(bundle, device, precision)
    scores = evaluation.evaluate(find_split(folder), bundle.manifest, embedder, query_top)
    if as_json:
        print(json.dumps(scores))
        return
    table = Table(f"{embedder.precision} on {embedder.device}", *scores["global"])
    for name, row in scores.items():
        table.add_row(name, *(f"{value:.1f}" for value in row.values()))
    Console().print(table)
