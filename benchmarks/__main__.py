"""Measures TensorTable beside its peers, on loopback. It needs Linux."""

import argparse
import signal
import sys
import time
import traceback
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from benchmarks import isolation, machine, markdown, results
from benchmarks.roster import CONTENDERS
from benchmarks.run import Run
from benchmarks.scale import FULL, SMALL
from benchmarks.stage import Stage
from benchmarks.workloads import WORKLOADS

_ROOT = Path(__file__).resolve().parent.parent
_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}")
    add("--peers", help=f"separated by commas; default: all of {', '.join(CONTENDERS)}")
    add("--small", action="store_true", help="only show that it works; writes to build/bench-small")
    add("--rounds", type=int, help=f"for each contender in each case; default: {FULL.rounds}")
    add("--out", type=Path, help="a folder for all output, instead of benchmarks/ and docs/")
    add("--scratch", type=Path, default=_ROOT / "build", help="a folder on the disk to measure")
    add("--report-only", action="store_true", help="only remake the tables and the plot")
    options = parser.parse_args()
    peers = CONTENDERS if options.peers is None else options.peers.split(",")
    options.peers = set(peers) - {""}
    if unknown := (set(options.workloads) - set(WORKLOADS)) | (options.peers - set(CONTENDERS)):
        parser.error(f"no such workload or peer: {', '.join(sorted(unknown))}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.small and not options.out:
        options.out = _ROOT / "build" / "bench-small"
    return options


def _measure(options: argparse.Namespace, path: Path) -> bool:
    """Whether every workload ran. A missed target is a result, not a failure."""
    scale = SMALL if options.small else FULL
    scale = replace(scale, rounds=options.rounds or scale.rounds)
    options.scratch.mkdir(parents=True, exist_ok=True)
    all_ran, stage = True, Stage(options.scratch)
    try:
        for name in options.workloads or WORKLOADS:
            run, start = Run(scale, options.peers, options.scratch, stage), time.monotonic()
            try:
                WORKLOADS[name](run)
            except Exception as error:
                traceback.print_exc()
                run.result.error = (str(error).strip() or repr(error)).splitlines()[-1]
                # The shared processes are in an unknown state.
                stage.close()
                all_ran, stage = False, Stage(options.scratch)
            run.result.machine = machine.describe()
            run.result.seconds = round(time.monotonic() - start, 1)
            results.merge(path, name, run.result)
            print(f"{markdown.section(name, run.result)}\n\n({run.result.seconds} s)\n", flush=True)
    finally:
        stage.close()
    return all_ran


def _publish(path: Path, picture: Path) -> None:
    stored = results.read(path)
    tables = path.with_suffix(".md")
    tables.write_text(markdown.document({n: stored[n] for n in WORKLOADS if n in stored}))
    print(f"Wrote {tables}")
    if "find" not in stored or stored["find"].error:
        print("No plot: it needs the find workload")
    elif not find_spec("matplotlib"):
        print("No plot: matplotlib is missing")
    else:
        from benchmarks import plot

        plot.draw(stored["find"], picture)
        print(f"Wrote {picture}")


def _unwind(received: int, frame: object) -> None:
    """Exits by an exception, so that processes and files are cleaned up."""
    # make passes a signal on, and that second one would cut the cleaning short.
    for number in _INTERRUPTIONS:
        signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + received)


def main() -> int:
    options = _parse()
    if "tensorflow" in options.peers and not options.report_only:
        isolation.isolate()
    for number in _INTERRUPTIONS:
        signal.signal(number, _unwind)
    path = (options.out or _ROOT / "benchmarks") / "results.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    all_ran = options.report_only or _measure(options, path)
    _publish(path, (options.out or _ROOT / "docs") / "benchmark.png")
    return 0 if all_ran else 1


if __name__ == "__main__":
    sys.exit(main())
