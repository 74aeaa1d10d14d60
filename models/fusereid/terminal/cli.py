"""The `fusereid` command. Each package adds its own through the `fusereid.commands` entry points.

A module of commands imports its heavy libraries inside each function, so `--help` stays quick and works
without any extra.
"""

import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Literal

import typer

from fusereid.errors import FusereidError

ModelOption = Annotated[
    Path | None,
    typer.Option(metavar="BUNDLE", envvar="FUSEREID_MODEL", help="A model bundle.", show_default="the shipped one"),
]
OutOption = Annotated[Path, typer.Option(metavar="BUNDLE", help="The folder to write the model to.")]
DeviceOption = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(envvar="FUSEREID_DEVICE")]

_EXTRAS = {
    "cpu": "anyio faiss fastapi fastapi_offline filelock onnx onnxruntime prometheus_client pydantic_settings "
    "pythonjsonlogger starlette threadpoolctl uvicorn",
    "cpu,train": "matplotlib onnxscript safetensors scipy sklearn timm torch",
    "cpu,redis": "redis",
}


def main(arguments: list[str] | None = None) -> None:
    app = typer.Typer(
        help="Find the same person across cameras.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for entry in entry_points(group="fusereid.commands"):
        app.command(entry.name)(entry.load())
    try:
        app(arguments, prog_name="fusereid")
    except (FusereidError, OSError) as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        for extra, modules in _EXTRAS.items():
            if error.name in modules.split():
                sys.exit(
                    f"Error: this command needs {error.name}. In the fusereid checkout, run "
                    f"pip install '.[{extra}]' (with gpu in place of cpu for an NVIDIA GPU)"
                )
        raise
