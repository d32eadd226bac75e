"""The command's options, made from the engine's own declaration of them."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cascadewarp.options import DECLARED

Output = Annotated[Path, Option("--output", "-o", help="Folder for the results.")]

type Command = Callable[..., None]


def with_options(*names: str, dimension: int | None = None) -> Callable[[Command], Command]:
    """Gives a command the declared options in place of its ``**choices``: those named, or all for the `dimension`."""
    parameters = [
        inspect.Parameter(
            option.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=option.default,
            annotation=Annotated[option.type, Option(f"--{option.name.replace('_', '-')}", help=option.shown.help)],
        )
        for option in DECLARED
        if (not names or option.name in names) and dimension in (None, *option.shown.dimensions)
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def declared(**arguments: Any) -> None:
            command(**arguments)

        own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        vars(declared)["__signature__"] = inspect.Signature([*own, *parameters])
        declared.__annotations__ = {each.name: each.annotation for each in (*own, *parameters)}
        return declared

    return decorate
