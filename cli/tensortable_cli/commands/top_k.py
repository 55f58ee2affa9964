"""`tensortable top-k`."""

import json
from typing import Annotated, Any, cast

import numpy as np
import typer

import tensortable as tt
from tensortable_cli.connection import AsJson, Name, RemoteContainer, open_any
from tensortable_cli.keys import parse_keys
from tensortable_cli.output import print_json, print_table
from tensortable_cli.values import as_json, as_text
from tensortable_core.errors import Reason, quoted


def top_k(
    name: Name,
    queries: Annotated[
        list[str],
        typer.Argument(metavar="QUERY", help="Vectors as JSON or, with --from, keys or ids."),
    ],
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="NAME", help="The resource whose rows are the queries."),
    ] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many for each query.")] = 10,
    metric: Annotated[str, typer.Option(metavar="dot|cosine", help="How a row is scored.")] = "dot",
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="A key to leave out. It can repeat.")
    ] = None,
    *,
    remote: RemoteContainer,
    json: AsJson = False,
) -> None:
    """Find the rows that score highest for each query.

    Examples:
      tensortable top-k items --from users 42 -k 5 --exclude 7 --exclude 9
      tensortable top-k words --from words king --metric cosine
      tensortable top-k points "[0.5, -1, 2]" --json
    """
    with remote.connect() as client:
        resource = _open_rows(client, name)
        excluded = parse_keys(exclude, resource.info(), "--exclude") if exclude else None
        if source is None:
            vectors: Any = list(map(_parse_vector, queries))
            shown: list[Any] = list(range(len(queries)))
        else:
            rows = _open_rows(client, source)
            shown = parse_keys(queries, rows.info(), "QUERY")
            vectors = rows.find(shown) if isinstance(rows, tt.Table) else rows.lookup(shown)
        keys, scores = resource.top_k(vectors, k, cast("Any", metric), excluded)
    answers = list(zip(shown, keys, scores, strict=True))
    if json:
        print_json(
            [
                {"query": as_json(query), "keys": as_json(its_keys), "scores": as_json(its_scores)}
                for query, its_keys, its_scores in answers
            ]
        )
        return
    lines = [
        [as_text(query), as_text(_plain(key)), as_text(score)]
        for query, its_keys, its_scores in answers
        for key, score in zip(its_keys, its_scores, strict=True)
    ]
    print_table(lines, header=["QUERY", "KEY", "SCORE"])


def _open_rows(client: tt.Client, name: str) -> tt.Table | tt.Embedding:
    if isinstance(resource := open_any(client, name), tt.Table | tt.Embedding):
        return resource
    raise tt.InvalidArgumentError(
        f"top-k reads tables and embeddings, and {quoted(name)} is a map", Reason.WRONG_KIND
    )


def _parse_vector(word: str) -> list[float]:
    try:
        vector = json.loads(word, parse_int=float)
    except (ValueError, RecursionError):
        vector = None
    if not (isinstance(vector, list) and all(isinstance(each, float) for each in vector)):
        expected = "a JSON list of numbers, or a key together with --from"
        raise typer.BadParameter(f"expected {expected}; got {quoted(word)}", param_hint="QUERY")
    return vector


def _plain(key: Any) -> Any:
    """A composite key as the tuple that `find` shows."""
    return tuple(key[name] for name in key.dtype.names or ()) if isinstance(key, np.void) else key
