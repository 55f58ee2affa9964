"""The collector's settings, in a process of their own."""

import subprocess
import sys

PROGRAM = """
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


def test_survivors_of_a_long_collection_are_not_walked_again_and_are_still_freed():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False
    )
    assert (done.stdout, done.stderr) == ("2\n", "")
