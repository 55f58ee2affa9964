"""A recommender from training to serving: its epochs, its accuracy, its size and its search."""

import os
import sys
from importlib.util import find_spec

from benchmarks.roster import CONTENDERS, OURS
from benchmarks.run import Run
from benchmarks.stage import Stage
from benchmarks.worker import Worker

_OURS, _FAISS = CONTENDERS[OURS].label, "faiss IndexFlatIP"
# RecBole's published figures for BPR on this data.
_RECBOLE = {"Recall@10": 0.2368, "NDCG@10": 0.2768}


def bpr(run: Run) -> None:
    run.result.about = (
        "examples/bpr.py on MovieLens-100K: two tables of 64 float32 under Adam, in batches of "
        "2,048. An overlapped epoch uses `prefetch` and `blocking=False`. The accuracy is on the "
        "test set, at the epoch that did best in validation."
    )
    python = os.environ.get("TORCH_PYTHON", sys.executable if find_spec("torch") else "")
    if not os.access(python, os.X_OK):
        run.result.absent["BPR"] = "missing torch, or a TORCH_PYTHON that has it"
        return
    with Stage(run.scratch) as in_memory, Stage(run.scratch, durable=True) as durable:
        for case, is_overlapped in (("Overlapped epoch", True), ("Blocking epoch", False)):
            workers: dict[str, Worker] = {}
            for label, stage in ((_OURS, in_memory), (f"{_OURS}, durable", durable)):
                worker = stage.start_worker(
                    label, "recommender:BprTrainer", tuned=True, python=python
                )
                worker.call("connect", stage.server(OURS).address, case.split()[0], is_overlapped)
                workers[label] = worker
            medians = run.race_workers(case, workers, run.scale.rounds, "round", run.scale.repeats)
            ratio = medians[f"{_OURS}, durable"] / medians[_OURS]
            run.report(f"{case}: durable time over that in memory", ratio, at_most=1.4)
        exact, small = worker.call("accuracy", 10 * run.scale.repeats)
    for (what, published), ours, of_int8 in zip(_RECBOLE.items(), exact, small, strict=True):
        run.report(what, 100 * ours, "%", at_least=100 * published)
        run.report(f"{what}, change with int8", 100 * abs(ours - of_int8), " points", at_most=0.5)


def sizes(run: Run) -> None:
    rows, keys = run.scale.rows, run.scale.usual
    run.result.about = (
        f"Admission: steps of {keys:,} keys, {rows:,} in all, drawn from Zipf(1.1). Quantising: "
        f"`info().nbytes` of {rows // 10:,} rows of 64 float32, with a table's keys and index."
    )
    with Stage(run.scratch) as stage:
        [worker] = stage.new_clients(OURS, 1, "sizes:Sizes")
        everything, admitted = (worker.call("rows_stored", rows, keys, n) for n in (None, 3))
        run.report("Rows stored with admit_after=3", 100 * admitted / everything, "%", at_most=33.3)
        for kind, target in (("embedding", 30), ("table", None)):
            share = worker.call("int8_share", kind, rows // 10)
            run.report(
                f"Bytes of an int8 copy of a{'n' * bool(target)} {kind}",
                100 * share,
                "%",
                at_most=target,
            )


def top_k(run: Run) -> None:
    rows = run.scale.rows
    run.result.about = (
        f"The best 10 of {rows:,} rows of 64 float32, by dot product. faiss runs in the caller's "
        "process, and both may use every core."
    )
    with Stage(run.scratch) as stage:
        workers = {_OURS: stage.new_clients(OURS, 1, "search:OurSearcher")[0]}
        if find_spec("faiss"):
            workers[_FAISS] = stage.start_worker(_FAISS, "search:FaissSearcher", tuned=True)
        else:
            run.result.absent[_FAISS] = "missing faiss"
        for worker in workers.values():
            worker.call("load", rows)
        server = stage.server(OURS).process
        before = peak = server.resident_bytes()
        for count in (1, 64):
            case = "1 query" if count == 1 else f"{count} queries"
            medians = run.race_workers(case, workers, run.scale.rounds, "round", count, 3)
            ratio = medians[_OURS] / medians[_FAISS] if _FAISS in medians else None
            run.report(f"{case}: time against faiss", ratio, at_most=1.5)
        workers[_OURS].begin("round", 0, 1024, 1)
        while not workers[_OURS].is_done(0.005):
            peak = max(peak, server.resident_bytes())
        workers[_OURS].result()
        run.report("The server's extra memory, at 1,024 queries", (peak - before) / 2**20, " MiB")
