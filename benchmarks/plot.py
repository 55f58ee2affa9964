"""The README's plot: Find at each batch size."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.results import Result
from benchmarks.roster import BY_ROW_NUMBER, CONTENDERS, OURS

_COLOURS = {"mirror": "#6db3f2", OURS: "#1462b8", "grpc": "#6db3f2"}
_COLOURS |= dict.fromkeys(("tensorflow", "valkey"), "#6b7280")
_COLOURS |= dict.fromkeys(BY_ROW_NUMBER, "#c9cdd3")


def draw(find: Result, path: Path) -> None:
    cases = list(dict.fromkeys(timing.case for timing in find.timings))
    medians = {(timing.case, timing.contender): timing.p50 / 1000 for timing in find.timings}
    names = [name for name in _COLOURS if (cases[0], CONTENDERS[name].label) in medians]
    labels = [CONTENDERS[name].label + " *" * (name in BY_ROW_NUMBER) for name in names]
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = figure.subplots(1, len(cases), sharey=True, squeeze=False)[0]
    for panel, case in zip(panels, cases, strict=True):
        times = [medians[case, CONTENDERS[name].label] for name in names]
        bars = panel.barh(labels, times, color=[_COLOURS[name] for name in names])
        panel.bar_label(bars, [f"{time:.3g} ms" for time in times], padding=3, fontsize=9)
        panel.set(title=case, xlim=(0, 1.35 * max(times)), xticks=[])
        panel.tick_params(left=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.suptitle("Median time to find a batch of 64-float rows from Python", fontweight="bold")
    notes = ["* Gathers by row number, with no hash table.", f"{find.machine['Processor']}."]
    notes += [f"Not run: {CONTENDERS[name].label}." for name in _COLOURS if name not in names]
    figure.supxlabel("  ".join(notes), fontsize=8, color="#4b5563", wrap=True)
    figure.savefig(path, dpi=150)
