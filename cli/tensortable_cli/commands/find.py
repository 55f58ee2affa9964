"""`tensortable find`."""

from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import tensortable as tt
from tensortable_cli.connection import Address, AsJson, Container, Name, connect, open_any
from tensortable_cli.output import print_json, print_table, shown
from tensortable_cli.parsing import parse_default, parse_keys
from tensortable_cli.values import as_json, as_text
from tensortable_core.addresses import DEFAULT_ADDRESS
from tensortable_core.errors import Reason, quoted
from tensortable_core.names import DEFAULT_CONTAINER

# The keys, their values, and whether each was found.
_Answer = tuple[list[int] | list[bytes], NDArray[Any], NDArray[np.bool_]]


def find(
    name: Name,
    keys: Annotated[
        list[str], typer.Argument(metavar="KEY", help="A table's keys, or an embedding's ids.")
    ],
    default: Annotated[
        str | None,
        typer.Option(
            metavar="VALUE",
            help="What a missing key gets: text for strings, else JSON. Without it, one fails.",
        ),
    ] = None,
    address: Address = DEFAULT_ADDRESS,
    container: Container = DEFAULT_CONTAINER,
    json: AsJson = False,
) -> None:
    """Look up keys in a table, or ids in an embedding.

    Long rows are shortened; --json prints them whole.

    Examples:
      tensortable find vocab hello world --default -1
      tensortable find items 42 -7 --default '{"price": 0}' --json
      tensortable find vocab -- --key-with-dashes
    """
    with connect(address, container) as client:
        answer = _look_up(open_any(client, name), keys, default)
    if json:
        print_json(
            [
                {"key": as_json(key), "value": as_json(value), "found": bool(found)}
                for key, value, found in zip(*answer, strict=True)
            ]
        )
    else:
        _print_answer(answer)


def _look_up(resource: tt.Handle, words: list[str], default: str | None) -> _Answer:
    if isinstance(resource, tt.Table):
        info = resource.info()
        keys = parse_keys(words, str(info.key_dtype))
        fallback: Any = None if default is None else parse_default(default, info)
        return keys, *resource.find_with_mask(keys, fallback)
    if isinstance(resource, tt.Embedding):
        if default is not None:
            raise typer.BadParameter("an embedding has no defaults", param_hint="--default")
        ids = parse_keys(words, "int64")
        return ids, resource.lookup(ids), np.ones(len(ids), np.bool_)
    raise tt.InvalidArgumentError(
        f"find reads tables and embeddings, and {quoted(resource.name)} is a map", Reason.WRONG_KIND
    )


def _print_answer(answer: _Answer) -> None:
    keys, values, found = answer
    fields = values.dtype.names or ()
    columns = [values[field] for field in fields] or [values]
    rows = [
        [as_text(key), *(as_text(column[i]) for column in columns), "" if found[i] else "(default)"]
        for i, key in enumerate(keys)
    ]
    print_table(rows, header=["KEY", *map(shown, fields or ["VALUE"]), ""])
