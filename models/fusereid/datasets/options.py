"""The option of every command that reads crops. It imports nothing heavy, so that `--help` stays quick."""

from typing import Annotated

import typer

LayoutOption = Annotated[
    str | None,
    typer.Option(
        "--layout",
        metavar="LEVELS",
        help="What each level of folders stands for, such as person/camera, camera/track or '*/camera'. "
        "A * is a level that means nothing.",
        show_default="camera, person/camera or a benchmark's, where there is no doubt",
    ),
]
