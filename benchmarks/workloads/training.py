"""A trainer's step, beside a TensorFlow parameter server."""

from dataclasses import replace

from benchmarks import stored_files
from benchmarks.datasets import Dataset
from benchmarks.roster import OURS
from benchmarks.run import Entry, Run
from benchmarks.stage import Stage
from benchmarks.tasks import Task
from benchmarks.worker import Worker

_TRAINERS = {
    OURS: "training:TensorTableTrainer",
    "grpc": "training:GrpcTrainer",
    "tensorflow": "training_tensorflow:TensorFlowTrainer",
}


class _TrainingStage(Stage):
    def new_clients(self, name: str, count: int, factory: str | None = None) -> list[Worker]:
        return super().new_clients(name, count, factory or _TRAINERS[name])


def train(run: Run) -> None:
    table = Dataset("trained", run.scale.rows)
    run.result.about = (
        f"A lookup and then an Adagrad step, as two round trips, in {table.rows:,} rows of 64 "
        "float32, by distinct random int64 keys. TensorFlow has a DenseHashTable from key to row "
        "number and its fused sparse kernel, and keeps nothing on disk. A durable step is synced "
        "before it returns, and a snapshot may finish between rounds."
    )
    case, task = f"{run.scale.usual:,} keys", Task("read", (table,), run.scale.usual)
    with _TrainingStage(run.scratch) as stage:
        # Each trainer counts the steps of its own table, and two of them share a server.
        entries = [
            Entry(name, replace(task, datasets=(replace(table, name=f"trained-{name}"),)))
            for name in run.present(*_TRAINERS)
        ]
        medians = run.race(case, entries, stage)
    run.report_speed(case, medians, "tensorflow", 1.6)
    run.report_speed(case, medians, "tensorflow", 1.1, "grpc")
    with _TrainingStage(run.scratch, durable=True) as stage:
        (durable,) = run.race(
            case,
            [Entry(OURS, task, "TensorTable, durable")],
            stage,
            after_round=lambda: stored_files.wait_for_snapshots(stage.data_dir),
        ).values()
    run.report(f"{case}: time of a durable step over one in memory", durable / medians[OURS])
