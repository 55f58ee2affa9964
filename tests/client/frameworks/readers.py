"""A dataset in a module of its own, where spawned workers can import it."""

import os

import numpy as np

KEYS = np.arange(1000)


class Readers:
    """Each item is read through all the sources, which map each key to ten times itself."""

    def __init__(self, client, named, pinned, private, mirror):
        self.client, self.named, self.pinned = client, named, pinned
        self.private, self.mirror = private, mirror
        self.own_pin = None

    def __len__(self):
        return 4

    def __getitem__(self, index):
        # Left open, for the worker's exit to deal with.
        self.own_pin = self.own_pin or self.named.pin()
        keys = KEYS[index::4]
        (batched,) = self.client.batch().find(self.pinned, keys).submit().result()
        tables = (self.named, self.pinned, self.mirror, self.own_pin)
        rows = [batched, self.private.lookup(keys)[:, 0], *(table.find(keys) for table in tables)]
        return os.getpid(), np.stack(rows)
