"""Ways of declaring options: with a variable, from a list of choices, and in groups."""

import dataclasses
import functools
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

import typer

from tensortable_core.errors import quoted


def setting(variable: str, metavar: str, help: str, default: object = None, **more: Any) -> Any:
    """An option that this variable also sets. TENSORTABLE_DATA_DIR gives --data-dir."""
    flag = "--" + variable.removeprefix("TENSORTABLE_").lower().replace("_", "-")
    return typer.Option(default, flag, envvar=variable, metavar=metavar or None, help=help, **more)


def switch(variable: str, help: str, **more: Any) -> Any:
    """A `setting` that takes no value."""
    return setting(variable, "", help, False, **more)


def choice(
    flag: str,
    choices: tuple[str, ...],
    help: str,
    panel: str | None = None,
    default: str | None = None,
) -> Any:
    """An option that takes one of these words, which the shell can complete."""

    def checked(word: str | None) -> str | None:
        if word is not None and word not in choices:
            raise typer.BadParameter(f"expected one of {', '.join(choices)}; got {quoted(word)}")
        return word

    return typer.Option(
        default,
        flag,
        metavar=flag.removeprefix("--").split("-")[-1].upper(),
        help=f"{help} One of {', '.join(choices)}.",
        callback=checked,
        autocompletion=lambda: list(choices),
        rich_help_panel=panel,
    )


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with each dataclass parameter spelled out as its fields."""
    groups: dict[str, Any] = {}
    parameters = []
    for parameter in signature(command).parameters.values():
        if dataclasses.is_dataclass(group := parameter.annotation):
            groups[parameter.name] = group
            parameters += [
                Parameter(it.name, Parameter.KEYWORD_ONLY, default=it.default, annotation=it.type)
                for it in dataclasses.fields(group)
            ]
        else:
            parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{it.name: given.pop(it.name) for it in dataclasses.fields(group)})
        command(**given)

    run.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
