"""A table's kernel, driven with Python lists."""

import numpy as np

from tensortable_core.dtypes import DType
from tensortable_core.fields import Field
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.contents import compacted
from tensortable_core.kernels.table import TableContents
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings


def as_array(items, dtype):
    return Strings.from_bytes(dtype, items) if dtype.is_string else np.array(items, dtype.numpy)


def as_list(array):
    return array.to_bytes() if isinstance(array, Strings) else array.tolist()


def spelled(numbers, dtype):
    """A distinct key or value for each number. Strings get a spread of lengths."""
    return [b"%d" % n + b"\0" * (n % 19) if dtype.is_string else n for n in map(int, numbers)]


class ListTable:
    def __init__(self, key_dtype, value_dtype=DType.INT64, *, mutable=True):
        self.key_dtype, self.value_dtype = key_dtype, value_dtype
        spec = Spec(Kind.TABLE, key_dtype, (Field("", value_dtype),), mutable)
        self.contents = TableContents.empty(spec)
        # The usual random seed would make a failure hard to repeat.
        self.contents.seed = np.uint64(7)

    def fill(self, keys, values):
        spec, space = self.contents.spec, Workspace()
        builder = ColumnsBuilder([spec.key_field, *spec.fields], space)
        builder.append([as_array(keys, self.key_dtype), as_array(values, self.value_dtype)])
        self.contents = TableContents.from_columns(spec, builder.finish(), builder.rows, space)

    def plan_insert(self, keys, values):
        change = Change(as_array(keys, self.key_dtype), [as_array(values, self.value_dtype)])
        return self.contents.plan(change)

    def insert(self, keys, values):
        self.plan_insert(keys, values).run()

    def remove(self, keys):
        self.contents.plan(Change(as_array(keys, self.key_dtype), [])).run()

    def compact_if_wasteful(self):
        if self.contents.is_wasteful:
            self.contents = compacted(self.contents, Workspace())

    def find(self, keys):
        """None for a missing key."""
        rows = self.contents.locate(as_array(keys, self.key_dtype))
        values = as_list(self.contents.values[0].take(rows))
        return [value if row >= 0 else None for row, value in zip(rows, values, strict=True)]

    def items(self):
        items, start = [], 0
        while start < self.contents.end:
            rows, start = self.contents.rows_from(start, 4096, self.contents.columns)
            items += zip(*(as_list(c.take(rows)) for c in self.contents.columns), strict=True)
        return sorted(items)


def churn_against_a_dict(table, *, universe, steps):
    random, model = np.random.default_rng(1), {}
    every_key = spelled(range(universe), table.key_dtype)
    for _ in range(steps):
        keys = spelled(random.integers(0, universe, random.integers(universe)), table.key_dtype)
        if random.random() < 0.5:
            values = spelled(random.integers(0, 10**6, len(keys)), table.value_dtype)
            table.insert(keys, values)
            model.update(zip(keys, values, strict=True))
        else:
            table.remove(keys)
            for key in keys:
                model.pop(key, None)
        assert table.contents.size == len(model)
        assert table.find(every_key) == [model.get(key) for key in every_key]
        assert table.items() == sorted(model.items())
