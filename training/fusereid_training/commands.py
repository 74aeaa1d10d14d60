"""The commands that make and score models."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from fusereid.datasets.options import LayoutOption
from fusereid.terminal.cli import DeviceOption, ModelOption, OutOption
from fusereid_training.loop.clock import Clock

RecipeOption = Annotated[str | None, typer.Option(metavar="NAME|FILE", help="A built-in recipe or a TOML file.")]
Minutes = Annotated[float | None, typer.Option(min=0.1, help="Fit the whole run into this wall-clock time.")]


def train(
    source: Annotated[list[Path], typer.Option(metavar="DIR", help="Labelled crops. Repeat for several sets.")],
    out: OutOption,
    layout: LayoutOption = None,
    target: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Unlabelled crops to adapt to, by the paper's method.")
    ] = None,
    target_layout: Annotated[str | None, typer.Option(metavar="LEVELS", help="The --layout of --target.")] = None,
    teacher: Annotated[Path | None, typer.Option(metavar="BUNDLE", help="A stronger model to learn from too.")] = None,
    start: Annotated[
        Path | None, typer.Option(metavar="BUNDLE", help="Start from this model's network, in place of ImageNet's.")
    ] = None,
    recipe: RecipeOption = None,
    epochs: Annotated[float | None, typer.Option(help="Passes over the crops, in place of the recipe's.")] = None,
    minutes: Minutes = None,
    run: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the checkpoint here, to go on later with more epochs.")
    ] = None,
) -> None:
    """Train a model on labelled crops. Repeat the command to resume a run that was stopped."""
    clock = Clock(minutes)
    if epochs is not None and minutes is not None:
        raise typer.BadParameter("give --epochs or --minutes, not both")
    from fusereid.model.bundle import Bundle
    from fusereid_training import train as training
    from fusereid_training.recipe import load_recipe

    usual = "paper" if target else "default"
    settings = load_recipe(recipe or usual, usual)
    if epochs is not None:
        settings = settings.changed({"schedule": {"epochs": epochs}})
    taught_by, started_from = (Bundle.open(path) if path else None for path in (teacher, start))
    training.train(source, settings, out, clock, target, taught_by, run, started_from, layout, target_layout)


def adapt(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The site's crops: a folder for each camera, or a CSV.")
    ],
    out: OutOption,
    layout: LayoutOption = None,
    model: ModelOption = None,
    recipe: RecipeOption = None,
    minutes: Minutes = None,
) -> None:
    """Adapt a model to a site's own cameras, with no labels. Repeat the command to resume."""
    clock = Clock(minutes)
    from fusereid.model.bundle import Bundle
    from fusereid_training import adapt as adaptation
    from fusereid_training.recipe import load_recipe

    adaptation.adapt(folder, Bundle.open(model), load_recipe(recipe or "adapt", "adapt"), out, clock, layout)


def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Labelled crops that the model never trained on.")],
    layout: LayoutOption = None,
    model: ModelOption = None,
    device: DeviceOption = "auto",
    precision: Annotated[
        Literal["int8", "float", "half"] | None, typer.Option(show_default="int8 on a CPU, half on a GPU")
    ] = None,
    query_top: Annotated[float, typer.Option(min=0.1, max=1, help="Cut each query to this top share.")] = 1,
    expand: Annotated[int, typer.Option(min=0, max=20, help="Also score with query expansion by this many.")] = 0,
    camera_correction: Annotated[bool, typer.Option(help="Take each camera's look out, as the server does.")] = True,
    report: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder for plots and sheets.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")] = False,
) -> None:
    """Score a model alone, the server's ranking, its identities and its probabilities."""
    from rich.console import Console
    from rich.table import Table

    from fusereid.datasets.folders import find_split
    from fusereid.machine.cores import one_blas_thread
    from fusereid.machine.files import require_unused
    from fusereid.model.bundle import Bundle
    from fusereid.model.embedder import Embedder
    from fusereid_training.evaluation.scoring import Evaluation

    if report:
        from fusereid_training.evaluation.report import write_pictures

        require_unused(report)
    one_blas_thread()
    bundle = Bundle.open(model)
    embedder = Embedder.open(bundle, device, precision)
    evaluation = Evaluation.of(find_split(folder, layout), bundle.manifest, embedder, query_top, camera_correction)
    alone, served = evaluation.placings(expand), evaluation.served()
    outcomes = evaluation.open_set() | evaluation.served_open_set()
    open_set, linking = {name: each.figures() for name, each in outcomes.items()}, evaluation.linked.figures()
    if report:
        write_pictures(report, evaluation, alone | served, outcomes)
    if as_json:
        print(json.dumps(evaluation.scores(alone | served) | {"open set": open_set, "linking": linking}))
        return
    tables = {
        f"The model alone, {embedder.precision} on {embedder.device}": evaluation.scores(alone),
        "The server's ranking. It uses times and the gallery's own links": evaluation.scores(served),
        "Linking, with no labels": {"identities": linking},
        "At probability 0.9. Rows that name a gallery are the model alone": open_set,
    }
    for title, rows in tables.items():
        if rows:
            table = Table("", *next(iter(rows.values())), title=title)
            for name, row in rows.items():
                table.add_row(name, *(str(round(value, 3 if "error" in key else 1)) for key, value in row.items()))
            Console().print(table)
