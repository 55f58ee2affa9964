"""Runs in a container. It keeps the jobs going, and answers each line of its input with JSON."""

import json
import sys
import threading
import time
import traceback

from jobs import MAY_HAVE_HAPPENED, SHARDS, Versions, Writer

import tensortable as tt
from tensortable import admin
from tensortable_cli.cluster_report import Report

# Longer than any fault lasts.
_PATIENCE = 90
_HASTE = 2
# Or the jobs would take the processors from a node that is starting.
_PAUSE_SECONDS = 0.15


class Workload:
    def __init__(self):
        self._client = client = tt.connect(timeout=_PATIENCE)
        self._versions = Versions(client)
        self._versions.publish(_PATIENCE)
        # With one replica, a fault shows as the loss of a shard.
        types = {"key_dtype": "int64", "value_dtype": "int64"}
        table = client.create_table("rows", **types, shards=SHARDS, replicas=1)
        plans = {f"shard {shard}": ([shard], _HASTE) for shard in range(SHARDS)}
        plans |= {"hasty": (range(SHARDS), _HASTE), "patient": (range(SHARDS), _PATIENCE)}
        self._writers = {
            name: Writer(table, number, *plan) for number, (name, plan) in enumerate(plans.items())
        }
        steps = {name: writer.step for name, writer in self._writers.items()}
        steps["reader"] = self._versions.reader(client)
        self._tallies = {name: {"done": 0, "failures": [], "fault": None} for name in steps}
        for name, step in steps.items():
            threading.Thread(target=_repeat, args=(step, self._tallies[name]), daemon=True).start()

    def tallies(self):
        return self._tallies

    def audit(self):
        return sum(writer.audit(_PATIENCE) for writer in self._writers.values())

    def publish(self, timeout=_PATIENCE):
        self._versions.publish(timeout)

    def read_as_a_new_client(self):
        with tt.connect(timeout=_PATIENCE) as client:
            self._versions.reader(client)()

    def status(self):
        return Report(admin.cluster_status(self._client)).as_json()


def _repeat(step, tally):
    while not tally["fault"]:
        try:
            step()
            tally["done"] += 1
        except MAY_HAVE_HAPPENED as error:
            tally["failures"].append(f"{type(error).__name__}: {error}")
        except Exception:
            tally["fault"] = traceback.format_exc()
        time.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    workload = Workload()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            answer = {"value": getattr(workload, method)(*arguments)}
        except Exception as error:
            answer = {"error": traceback.format_exc(), "reason": getattr(error, "reason", None)}
        print(json.dumps(answer), flush=True)
