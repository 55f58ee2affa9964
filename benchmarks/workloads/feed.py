"""How soon a reader of the feed sees a write, and what reading it costs."""

import numpy as np

from benchmarks.roster import OURS
from benchmarks.run import Run
from benchmarks.stage import Stage


def feed(run: Run) -> None:
    scale = run.scale
    run.result.about = (
        f"A durable table of {scale.rows:,} rows of 64 float32, with Adagrad. One process inserts "
        "without pause, and another iterates over `changes()`. Lag counts from a write's start, "
        "so it includes the write."
    )
    with Stage(run.scratch, durable=True) as stage:
        writer, reader = stage.new_clients(OURS, 2, "feed:FeedClient")
        writer.call("load", scale.rows)
        shares = writer.call("after_a_change", scale.rows // 100, scale.usual)
        for what, share, target in (
            ("catching up, against a download", shares["catching up"], 5),
            ("an increment's time, against a checkpoint's", shares["time"], None),
            ("an increment's size, against a checkpoint's", shares["size"], None),
        ):
            run.report(f"After a 1% change: {what}", 100 * share, "%", at_most=target)
        for count in (scale.few, scale.usual):
            alone, followed, lags = [], [], []
            for _ in range(scale.rounds):
                alone.append(writer.call("write", count, 3 * scale.round_seconds))
                reader.call("catch_up")
                reader.begin("follow")
                followed.append(writer.call("write", count, 3 * scale.round_seconds))
                writer.call("stop_follower")
                lags += reader.result()
            median, p99 = 1000 * np.percentile(lags, [50, 99])
            slowed = 100 * (np.median(followed) / np.median(alone) - 1)
            run.report(f"{count:,} keys: a write with no reader", 1000 * np.median(alone), " ms")
            run.report(f"{count:,} keys: median lag", median, " ms", at_most=10)
            run.report(f"{count:,} keys: p99 lag", p99, " ms", at_most=100)
            run.report(f"{count:,} keys: the writer is slowed by", slowed, "%", at_most=10)
