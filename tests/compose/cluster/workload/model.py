"""What a mutable table may hold, when a write that failed may or may not have happened."""


class Lane:
    """A few keys that are always written together, and so have one value. None is no row.

    A failed write can still take effect long after, so it is the last that its lane gets. That
    leaves exactly two possible values, and no slack in which a lost or doubled write could hide.
    """

    def __init__(self, shard_of_key):
        self._shard_of_key = shard_of_key
        self.keys = list(shard_of_key)
        self.value = None
        # For each shard, the oldest first.
        self._possible = {shard: [None] for shard in shard_of_key.values()}

    def acknowledged(self, value):
        self.value = value
        self._possible = {shard: [value] for shard in self._possible}

    def failed(self, value):
        self._possible = {shard: [self.value, value] for shard in self._possible}

    def check(self, values):
        for shard, possible in self._possible.items():
            pairs = zip(self.keys, values, strict=True)
            seen, *others = {value for key, value in pairs if self._shard_of_key[key] == shard}
            assert not others, f"shard {shard} has part of a write: {self.keys} hold {values}"
            assert seen in possible, f"shard {shard} of {self.keys} holds {seen}, not {possible}"
            # Once a failed write has been seen, it has happened for good.
            del possible[: possible.index(seen)]
