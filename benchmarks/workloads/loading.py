"""How fast the files that people have become something to read from."""

from importlib.util import find_spec

from benchmarks.datasets import Dataset
from benchmarks.results import Timing
from benchmarks.roster import CONTENDERS, OURS
from benchmarks.run import Run, rotated
from benchmarks.stage import Stage
from benchmarks.worker import Worker

_OUR_LABEL = CONTENDERS[OURS].label
_WIDE_ROWS = 1000


def load(run: Run) -> None:
    rows = run.scale.rows
    run.result.about = (
        "From a file in the page cache to rows of 64 float32 that can be read, in memory. Valkey "
        "gets pipelined MSETs from the same file, and is compared in its faster form. gensim loads "
        "into its own process. CSV and JSON Lines have a key, text, an integer and a float in each "
        "row, and are compared with pyarrow's reader on one thread, which has no server to send "
        "the rows to. Tables of many such columns are on a server with a data directory."
    )
    # A stage of its own, as every round empties the servers.
    with Stage(run.scratch) as stage:
        [ours] = stage.new_clients(OURS, 1, "loading:TensorTableLoader")
        valkey = gensim = None
        if run.present("valkey"):
            [valkey] = stage.new_clients("valkey", 1, "loading:ValkeyLoader")
        if _has(run, "gensim"):
            factory = "benchmarks.contenders.loading:GensimLoader"
            gensim = Worker("gensim", factory, stage.folder / "gensim.log", tuned=True)
            stage.callback(gensim.close)
        cases = [(".npy", Dataset("rows.npy", rows, "matrix"), "Valkey", valkey, 5)]
        if _has(run, "pyarrow"):
            cases.append(("Parquet", Dataset("rows.parquet", rows), "Valkey", valkey, 5))
        words = Dataset("words.vec", rows // 5, "strings")
        cases.append(("word2vec text", words, "gensim", gensim, 3))
        for format, dataset, label, peer, target in cases:
            loaders = {_OUR_LABEL: ours} | ({label: peer} if peer else {})
            case = f"{format}, {dataset.rows:,} rows"
            medians = _race(run, stage, case, dataset, loaders)
            run.report(f"{case}: rows a second", 1e6 * dataset.rows / medians[_OUR_LABEL], "")
            ratio = medians[label] / medians[_OUR_LABEL] if peer else None
            run.report(f"{case}: speed of {_OUR_LABEL} against {label}", ratio, at_least=target)
        if _has(run, "pyarrow"):
            _text_tables(run, stage)
    if _has(run, "pyarrow"):
        _wide_tables(run)


def _text_tables(run: Run, stage: Stage) -> None:
    [worker] = stage.new_clients(OURS, 1, "feature_tables:FeatureTables")
    worker.call("write", run.scale.rows, 3)
    for format, label in (("csv", "CSV"), ("jsonl", "JSON Lines")):
        case = f"{label}, {run.scale.rows:,} rows"
        medians = _steps(run, case, worker, "text_round", format)
        for step in ("reading", "whole load"):
            ratio = medians[step] / medians["pyarrow"]
            run.report(f"{case}: time of the {step} against pyarrow's reader", ratio, at_most=3)


def _wide_tables(run: Run) -> None:
    narrow, wide, medians = run.scale.columns // 10, run.scale.columns, []
    with Stage(run.scratch, durable=True) as stage:
        [worker] = stage.new_clients(OURS, 1, "feature_tables:FeatureTables")
        for columns in (narrow, wide):
            worker.call("write", _WIDE_ROWS, columns)
            case = f"{_WIDE_ROWS:,} rows of {columns:,} columns"
            medians.append(_steps(run, case, worker, "wide_round"))
    for step, seconds in medians[0].items():
        what = f"{step}: time for {wide:,} columns against {narrow:,}"
        run.report(what, medians[1][step] / seconds, at_most=12)


def _steps(run: Run, case: str, worker: Worker, *call: str) -> dict[str, float]:
    """Repeats a round of several steps, and gives the p50 of each. Round 0 warms up."""
    rounds = [worker.call(*call) for _ in range(run.scale.repeats + 1)][1:]
    timings = [Timing.of(case, step, [each[step] for each in rounds]) for step in rounds[0]]
    run.result.timings += timings
    return {timing.contender: timing.p50 for timing in timings}


def _has(run: Run, library: str) -> bool:
    if not find_spec(library):
        run.result.absent[library] = f"missing {library}"
    return library not in run.result.absent


def _race(
    run: Run, stage: Stage, case: str, dataset: Dataset, loaders: dict[str, Worker]
) -> dict[str, float]:
    """Each loader's p50 in its fastest form."""
    path = stage.folder / dataset.name
    loaders[_OUR_LABEL].call("write", dataset, path)
    entries = [(label, form) for label in loaders for form in loaders[label].call("list_forms")]
    times: dict[tuple[str, str], list[float]] = {entry: [] for entry in entries}
    # Round 0 warms up.
    for number in range(run.scale.repeats + 1):
        for label, form in rotated(entries, number):
            seconds = loaders[label].call("round", dataset, path, form)
            times[label, form] += [seconds] if number else []
    path.unlink()
    timings = [Timing.of(case, label, times[label, form], form) for label, form in entries]
    run.result.timings += timings
    return {
        label: min(each.p50 for each in timings if each.contender == label) for label in loaders
    }
