"""The collector's settings, in a process of their own."""

import subprocess
import sys

SURVIVORS = """
import gc, weakref
import numpy as np
import tensortable as tt
from tensortable_core.kernels.tensor_map import Entry
from tensortable_server import Server, interpreter
from tests.support.processes import wait_until

interpreter._LONG_COLLECTION_SECONDS = -1
interpreter.keep_pauses_short()
with Server() as server, tt.connect(server.address) as client:
    entries, table = client.create_map("m"), client.create_table("t", key_dtype="int64",
        value_dtype="float32", optimizer=tt.Adagrad(1), ttl=60)
    entries.insert(1, 2)
    table.apply_gradients([1], [1.0])
    table.find([1]), table.export(), table.copy().close()
    kept = [weakref.ref(each.contents) for _, each in server._service.catalog.all_names()]
    assert any(isinstance(each, Entry) for each in gc.get_objects())
    gc.collect()
    assert not any(isinstance(each, Entry) for each in gc.get_objects())
    entries.delete(), table.delete()
    wait_until(lambda: not any(each() for each in kept), "the contents to be freed")
    print(len(kept))
"""

CYCLE = """
import gc, weakref
from tensortable_server import interpreter

class Cycle:
    def __init__(self):
        self.itself = self

interpreter._LONG_COLLECTION_SECONDS = -1
cycle = Cycle()
kept = weakref.ref(cycle)
interpreter.keep_pauses_short()
del cycle
for interpreter._UNFREEZE_SECONDS in (3600, -1):
    gc.collect()
    print("freed" if kept() is None else "kept")
"""

STORING = """
import gc, sys
import tensortable as tt
from tensortable_server import Server

with Server(data_dir=sys.argv[1]) as server, tt.connect(server.address) as client:
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    client.create_embedding("e", [[1.0]]).delete()
    client.create_embedding("e", [[1.0]], mutable=True).delete()
    gc.collect()
    modules = {str(type(each).__module__) for each in gc.garbage}
    print([each for each in modules if each.startswith("tensortable_server")])
"""


def output_of(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def test_survivors_of_a_long_collection_are_not_walked_again_and_are_still_freed():
    assert output_of(SURVIVORS) == "2\n"


def test_a_cycle_among_the_survivors_is_freed_by_the_hourly_collection():
    assert output_of(CYCLE) == "kept\nfreed\n"


def test_storing_a_resource_leaves_no_cycle(tmp_path):
    assert output_of(STORING, tmp_path) == "[]\n"
