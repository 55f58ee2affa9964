"""Results as Markdown tables."""

from collections.abc import Iterable, Mapping, Sequence

from benchmarks.results import Figure, Result


def document(results: Mapping[str, Result]) -> str:
    parts = ["# Benchmark results", *(section(name, each) for name, each in results.items())]
    # Workloads that were run apart may have been run on different machines.
    machines: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for name, result in results.items():
        machines.setdefault(tuple(result.machine.items()), []).append(name)
    parts.append("## Hardware and versions")
    parts += [_table(["Workloads", ", ".join(names)], rows) for rows, names in machines.items()]
    return "\n\n".join(parts) + "\n"


def section(name: str, result: Result) -> str:
    parts = [f"## {name}", result.about]
    if result.error:
        parts.append(f"**Failed:** {result.error}")
    if result.timings:
        heads = ["Case", "Contender", "p50 (µs)", "p99 (µs)", "Slowest (µs)", "Calls"]
        parts.append(_table([*heads, "p50 over the first"], _timing_rows(result)))
    if result.figures:
        parts.append(_table(["Figure", "Measured", "Target", "Met"], map(_row, result.figures)))
    parts += [f"**{label} was not run:** {why}." for label, why in result.absent.items()]
    return "\n\n".join(parts)


def _timing_rows(result: Result) -> Iterable[list[str]]:
    first: dict[str, float] = {}
    for each in result.timings:
        ratio = each.p50 / first.setdefault(each.case, each.p50)
        label = f"{each.contender} ({each.form})" if each.form else each.contender
        numbers = (f"{number:,.0f}" for number in (each.p50, each.p99, each.slowest, each.calls))
        yield [each.case, label, *numbers, f"{ratio:.2f}x"]


def _row(figure: Figure) -> list[str]:
    bounds = {"at least": figure.at_least, "at most": figure.at_most}
    target = ", ".join(f"{word} {n:g}{figure.unit}" for word, n in bounds.items() if n is not None)
    if figure.value is None:
        return [figure.what, "not measured", target, "unknown"]
    value = f"{figure.value:,.{2 if figure.value < 100 else 0}f}{figure.unit}"
    return [figure.what, value, target, target and ("yes" if figure.is_met else "**no**")]


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows))
