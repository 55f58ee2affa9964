"""Lookups for TensorFlow: in eager code, `tf.data` and `tf.function`.

They call back into Python, so they have no gradients, and neither a SavedModel nor XLA can hold
them. Eager calls raise TensorTable's errors. In a graph, TensorFlow wraps those in its own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensortable import Embedding, EmbeddingMirror, Handle, Table, TableMirror
from tensortable.adapters import Mirror, check_type, frozen, needing_extra, spec_of, to_keys
from tensortable_core.arrays import Numbers
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason
from tensortable_core.fields import Field
from tensortable_core.strings import Strings

with needing_extra("tensorflow"):
    import tensorflow as tf

__all__ = ["find", "lookup"]

# From keys and a default, both free of tensors, to their rows.
_Read = Callable[[Any, Any], Numbers]


def find(table: Table | TableMirror, keys: Any, default: Any = None) -> Any:
    """`table.find` as a tensor of the shape `keys.shape + value_shape`, or for records a dict.

    Ragged or sparse keys give a result of the same layout. `default` may be or hold tensors, which
    for such keys go with their flat values, or are laid out as the keys are.
    """
    check_type(table, "table", Table, TableMirror)
    return _unconverted_read(table, table.find, keys, default)


def lookup(
    embedding: Embedding | EmbeddingMirror, ids: Any, *, max_norm: float | None = None
) -> Any:
    """`embedding.lookup` as a tensor. Ragged ids give a ragged result."""
    check_type(embedding, "embedding", Embedding, EmbeddingMirror)

    def read(ids: Any, max_norm: Any) -> Numbers:
        is_array = isinstance(max_norm, np.ndarray)
        return embedding.lookup(ids, max_norm=max_norm[()] if is_array else max_norm)

    return _unconverted_read(embedding, read, ids, max_norm)


def _read(resource: Handle | Mirror, read: _Read, keys: Any, option: Any) -> Any:
    """Runs the read for dense, ragged or sparse keys, at once or as an op of the graph."""
    if isinstance(keys, tf.RaggedTensor):
        flat = _read(resource, read, keys.flat_values, _flattened(option, keys))
        return tf.nest.map_structure(keys.with_flat_values, flat)
    if isinstance(keys, tf.SparseTensor):
        if any(field.shape for field in spec_of(resource).fields):
            raise InvalidArgumentError(
                "a SparseTensor holds only scalars, and these rows are not; pass its values, or "
                "tf.RaggedTensor.from_sparse of it",
                Reason.BAD_SHAPE,
            )
        flat = _read(resource, read, keys.values, _flattened(option, keys))
        return tf.nest.map_structure(keys.with_values, flat)
    if not tf.executing_eagerly():
        return _read_in_graph(resource, read, keys, option)
    rows = read(*_filled((keys, option), [each.numpy() for each in _tensors((keys, option))]))
    fields = spec_of(resource).fields
    columns = zip(_columns(rows), fields, strict=True)
    return _packed([tf.constant(column, _dtype(field)) for column, field in columns], fields)


# AutoGraph would otherwise rewrite all the client's code that a traced call reaches.
_unconverted_read = tf.autograph.experimental.do_not_convert(_read)


def _read_in_graph(resource: Handle | Mirror, read: _Read, keys: Any, option: Any) -> Any:
    """Adds an op to the graph that calls back into Python for the rows."""
    spec = spec_of(resource)
    if not _tensors(keys):
        # TensorFlow's own conversion would guess a dtype.
        array = to_keys(keys, spec.key_dtype, strict=False)
        keys = array.to_objects() if isinstance(array, Strings) else array
    keys = tf.convert_to_tensor(keys)
    option_tensors = _tensors(option)
    if not option_tensors:
        option = frozen(option)

    def run(_: Any, key_array: Any, *option_arrays: Any) -> list[Numbers]:
        rows = read(key_array, _filled(option, list(option_arrays)))
        if (now := spec_of(resource)).fields != spec.fields:
            raise FailedPreconditionError(
                f"{resource!r} was a {spec} when this graph was traced, and is now a {now}",
                Reason.NAME_MOVED,
            )
        return _columns(rows)

    dtypes = [_dtype(field) for field in spec.fields]
    inputs = [_stateful_zero(), keys, *option_tensors]
    # tf.data cannot checkpoint an iterator that has a stateful call to Python.
    columns = tf.numpy_function(run, inputs, dtypes, stateful=False, name="TensorTableRead")
    columns = tf.nest.flatten(columns)
    with tf.control_dependencies(columns):
        _stateful_zero()
    for column, field in zip(columns, spec.fields, strict=True):
        column.set_shape(keys.shape.concatenate(field.shape))
    return _packed(columns, spec.fields)


def _stateful_zero() -> Any:
    """A tensor from an op that counts as stateful, but which tf.data can checkpoint.

    A read that depends on one is not folded into a constant, and a read between two keeps its place
    among a function's side effects.
    """
    empty = tf.raw_ops.RangeDataset(
        start=0, stop=0, step=1, output_types=[tf.int64], output_shapes=[[]]
    )
    return tf.raw_ops.DatasetCardinality(input_dataset=empty)


def _flattened(option: Any, keys: Any) -> Any:
    """The option, with each ragged or sparse tensor in it replaced by its flat values."""

    def flatten(part: Any) -> Any:
        if not isinstance(part, tf.RaggedTensor | tf.SparseTensor):
            return part
        if isinstance(part, tf.RaggedTensor) and isinstance(keys, tf.RaggedTensor):
            # This checks that the two are split alike.
            return tf.ragged.map_flat_values(lambda _, flat: flat, keys, part).flat_values
        if isinstance(part, tf.SparseTensor) and isinstance(keys, tf.SparseTensor):
            message = "a sparse default must have the indices of its keys"
            same = tf.debugging.assert_equal(keys.indices, part.indices, message)
            with tf.control_dependencies([same]):
                return tf.identity(part.values)
        raise InvalidArgumentError(
            f"a {type(part).__name__} cannot go with keys that are a {type(keys).__name__}",
            Reason.BAD_SHAPE,
        )

    return tf.nest.map_structure(flatten, option)


def _tensors(nest: Any) -> list[Any]:
    tensors = [part for part in tf.nest.flatten(nest) if tf.is_tensor(part)]
    if any(isinstance(part, tf.RaggedTensor | tf.SparseTensor) for part in tensors):
        raise InvalidArgumentError(
            "a ragged or sparse tensor must be all of the keys, or a default for such keys",
            Reason.BAD_SHAPE,
        )
    return tensors


def _filled(nest: Any, arrays: list[Any]) -> Any:
    """The nest, with these arrays in the places of its tensors."""
    if not arrays:
        return nest
    rest = iter(arrays)
    return tf.nest.map_structure(lambda part: next(rest) if tf.is_tensor(part) else part, nest)


def _columns(rows: Numbers) -> list[Numbers]:
    return [rows[name].copy() for name in rows.dtype.names] if rows.dtype.names else [rows]


def _dtype(field: Field) -> Any:
    return tf.string if field.dtype.is_string else tf.as_dtype(str(field.dtype))


def _packed(columns: list[Any], fields: tuple[Field, ...]) -> Any:
    if not fields[0].name:
        return columns[0]
    return {field.name: column for field, column in zip(fields, columns, strict=True)}
