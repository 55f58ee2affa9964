"""Tables to train, and what they hold as plain Python values."""

import numpy as np

import tensortable as tt
from tensortable._arrays.outputs import to_numpy
from tensortable._operations import scans
from tensortable_core.wire.settings import progress_from_message

OPTIMIZERS = [
    tt.Sgd(0.1),
    tt.Sgd(0.1, momentum=0.9, nesterov=True),
    tt.Adagrad(0.1),
    tt.RowwiseAdagrad(0.1, weight_decay=0.1, seed=1),
    tt.Adam(0.1),
    tt.Ftrl(0.1, l1=0.01, l2=0.1),
]


def floats(client, name=None, **options):
    options = {"key_dtype": "int64", "value_dtype": "float32", **options}
    return client.create_table(name, **options)


def rows_of(table):
    keys, values = table.export()
    assert len(set(keys.tolist())) == len(keys) == table.size()
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def scan_with_state(handle):
    """The specification, and the responses."""
    return handle._attempt(None, scans.open_scan, with_state=True)


def state_of(handle):
    """The settings, the step count, and each key's or id's row and state. None has the counts."""
    spec, responses = scan_with_state(handle)
    entries = {}
    for response in responses:
        progress = progress_from_message(response.head.progress)
        if progress.waiting:
            entries[None] = sorted(np.frombuffer(progress.waiting, "<u8").tolist())
        fields = zip(spec.state_fields(progress.settings), response.repeated("state"), strict=True)
        state = [array for field, array in fields if field.name != "written"]
        columns = [array.tolist() for array in response.repeated("values") + state]
        keys = response.optional("keys")
        keys = (
            range(len(entries), len(entries) + len(columns[0]))
            if keys is None
            else to_numpy(keys).tolist()
        )
        entries.update(zip(keys, zip(*columns, strict=True), strict=True))
    return progress.settings, progress.steps, entries
