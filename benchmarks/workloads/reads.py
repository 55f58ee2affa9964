"""One client's reads, beside the peers."""

from dataclasses import replace
from importlib.util import find_spec

from benchmarks.datasets import Dataset
from benchmarks.roster import BY_ROW_NUMBER, CONTENDERS, OURS
from benchmarks.run import Entry, Run
from benchmarks.tasks import ARROW, BAG, FIXED, FORMS, Task

_FEATURES = 26
_FROM_ARROW = "TensorTable, from an Arrow array"


def find(run: Run) -> None:
    scale = run.scale
    table, matrix = Dataset("table", scale.rows), Dataset("matrix", scale.rows, "matrix")
    run.result.about = (
        f"Find in {scale.rows:,} rows of 64 float32, by random int64 keys. Arrow Flight and the "
        "bare transports have no hash table, and gather by row number."
    )
    names = run.present(*CONTENDERS)
    # Against TensorFlow, against Valkey, and of gRPC alone against TensorFlow.
    for count, targets in (
        (scale.few, (4, 0.8, 1.2)),
        (scale.usual, (2, 4, 1.2)),
        (scale.many, (2.5, 5.5, 1.3)),
    ):
        case = f"{count:,} keys"
        entries = [
            Entry(name, Task("read", (matrix if name in BY_ROW_NUMBER else table,), count))
            for name in names
            if count == scale.few or not name.endswith("aio")
        ]
        medians = run.race(case, entries)
        run.report_speed(case, medians, "tensorflow", targets[0])
        run.report_speed(case, medians, "valkey", targets[1])
        run.report(
            f"{case}: time against the bare socket",
            medians[OURS] / medians["socket"] if "socket" in medians else None,
            at_most=1.3 if count == scale.many else None,
        )
        run.report_speed(case, medians, "tensorflow", targets[2], "grpc")
        if count == scale.few:
            run.report_speed(case, medians, "valkey-aio", 0.8, "aio")
            run.report_speed(case, medians, "valkey", 5, "mirror")
        rivals = [name for name in ("tensorflow", "valkey", *BY_ROW_NUMBER) if name in medians]
        fastest = min(rivals, key=medians.__getitem__, default="socket")
        run.report_speed(f"{case}, fastest peer", medians, fastest, 1, "mirror")


def forms(run: Run) -> None:
    # Sequential keys, so that they fit in int32.
    table = Dataset("sequential", run.scale.rows, "sequential")
    run.result.about = f"Find in {table.rows:,} rows of 64 float32, in each form of the call."
    case = f"{run.scale.few:,} keys"
    tasks = [Task("read", (table,), run.scale.few, form=form) for form in FORMS]
    medians = run.race(case, [Entry(OURS, task, task.form) for task in tasks])
    plain, fixed = medians.pop("Plain"), medians.pop(FIXED)
    run.report("A varying count: time against a fixed one", plain / fixed, at_most=1.25)
    for form, median in medians.items():
        run.report(f"{form}: time against a plain find", median / plain, at_most=1.25)


def lookup(run: Run) -> None:
    scale = run.scale
    matrix = Dataset("matrix", scale.rows, "matrix")
    run.result.about = f"EmbeddingLookup in {scale.rows:,} rows of 64 float32."
    names = run.present(OURS, "grpc", "default", "mirror", *BY_ROW_NUMBER)
    for count in (scale.few, scale.usual, scale.many):
        case, task = f"{count:,} ids", Task("read", (matrix,), count)
        medians = run.race(case, [Entry(name, task) for name in names])
        for peer in ("flight-get", "flight-exchange"):
            run.report_speed(case, medians, peer, 1)
        run.report_speed(case, medians, "socket", 1, "mirror")


def strings(run: Run) -> None:
    words = Dataset("words", 2 * run.scale.rows, "strings")
    run.result.about = (
        f"Find among {words.rows:,} string keys, to int64. They come in a Python list, except for "
        "the entry that names an Arrow array."
    )
    case, task = f"{run.scale.usual:,} keys", Task("read", (words,), run.scale.usual)
    entries = [Entry(name, task) for name in run.present(OURS, "grpc", "tensorflow")]
    if find_spec("pyarrow"):
        entries.append(Entry(OURS, replace(task, form=ARROW), _FROM_ARROW))
    medians = run.race(case, entries)
    run.report_speed(case, medians, "tensorflow", 1.3)
    run.report_speed(case, medians, "tensorflow", 1, "grpc")
    theirs, ours = medians.get("tensorflow"), medians.get(_FROM_ARROW)
    ratio = theirs / ours if theirs and ours else None
    run.report(f"{case}: speed of {_FROM_ARROW} against TensorFlow", ratio, at_least=2)


def batch(run: Run) -> None:
    rows = run.scale.rows_of_each_feature
    tables = tuple(Dataset(f"feature{n}", rows, width=16, seed=n + 1) for n in range(_FEATURES))
    run.result.about = (
        f"One round trip over {_FEATURES} tables, each of {rows:,} rows of 16 float32: a batch, "
        "a TensorFlow run, or a Valkey pipeline."
    )
    case, task = f"{_FEATURES} x 512 keys", Task("batch", tables, 512)
    names = run.present(OURS, "grpc", "tensorflow", "valkey")
    medians = run.race(case, [Entry(name, task) for name in names])
    run.report_speed(case, medians, "tensorflow", 1.3)
    run.report_speed(case, medians, "tensorflow", 1, "grpc")
    run.report_speed(case, medians, "valkey", 6)


def pool(run: Run) -> None:
    matrix, bags = Dataset("matrix", run.scale.rows, "matrix"), run.scale.usual
    run.result.about = f"Sums of bags from an embedding of {matrix.rows:,} rows of 64 float32."
    case, there, here = f"{bags:,} bags of {BAG}", "Pool", "Lookup, then sum in the client"
    entries = [
        Entry(OURS, Task("pool", (matrix,), bags), there),
        Entry(OURS, Task("fetch and pool", (matrix,), bags), here),
    ]
    medians = run.race(case, entries)
    ratio = medians[here] / medians[there]
    run.report(f"{case}: speed against pooling in the client", ratio, at_least=2)
