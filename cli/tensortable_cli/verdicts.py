"""The report of `check`, `backup` and `restore`: a line for each resource."""

from collections.abc import Sequence

import typer

from tensortable_cli.output import print_error, print_json, print_line, print_table, shown
from tensortable_server.admin import Verdict


def report(verdicts: Sequence[Verdict], summary: str, *, json: bool) -> None:
    """`summary` has a {} for the count of sound resources. Any damage makes the command fail."""
    damaged = [verdict for verdict in verdicts if verdict.damage]
    if json:
        print_json([_as_json(verdict) for verdict in verdicts])
    else:
        if verdicts:
            header = ("CONTAINER", "NAMES", "KIND", "SIZE", "STATE")
            print_table([_as_row(verdict) for verdict in verdicts], header=header, right=(3,))
        sound = len(verdicts) - len(damaged)
        print_line(summary.replace("{}", f"{sound:,} resource{'' if sound == 1 else 's'}", 1))
    for verdict in damaged:
        print_error(f"{shown(verdict.listing.names[0])} is damaged: {verdict.damage}")
    if damaged:
        raise typer.Exit(1)


def _as_row(verdict: Verdict) -> tuple[str, ...]:
    listing = verdict.listing
    size, state = ("-", "damaged") if verdict.damage else (f"{verdict.size:,}", "ok")
    names = ", ".join(map(shown, listing.names))
    return listing.container, names, str(listing.spec.kind), size, state


def _as_json(verdict: Verdict) -> dict[str, object]:
    listing = verdict.listing
    return {
        "container": listing.container,
        "names": listing.names,
        "kind": str(listing.spec.kind),
        "uid": listing.uid,
        "size": verdict.size,
        "damage": verdict.damage,
    }
