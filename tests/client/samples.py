"""Awkward values of every dtype, and a comparison that misses nothing."""

import ml_dtypes
import numpy as np

KEY_DTYPES = ["int32", "int64", "uint64", "str", "bytes"]
FLOAT_DTYPES = ["float16", "bfloat16", "float32", "float64"]
INTEGER_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
VALUE_DTYPES = ["bool", *INTEGER_DTYPES, *FLOAT_DTYPES, "str", "bytes"]


def awkward(dtype):
    """Six values, distinct unless they are bools."""
    if dtype == "str":
        return np.array(["", "\0", "a", "a\0", "中é😀", "long " * 9], object)
    if dtype == "bytes":
        return np.array([b"", b"\0", b"a", b"a\0", b"\xff\xfe", b"long " * 9], object)
    if dtype == "bool":
        return np.array([True, False, False, True, True, False])
    if dtype in FLOAT_DTYPES:
        limits = ml_dtypes.finfo(dtype)
        return np.array([0.0, -0.0, np.nan, -np.inf, limits.max, limits.smallest_subnormal], dtype)
    limits = np.iinfo(dtype)
    return np.array([0, 1, limits.min or 2, -1 if limits.min else 3, 4, limits.max], dtype)


def assert_identical(actual, expected):
    """The same dtype, shape and bits, in an ordinary array."""
    assert type(actual) is np.ndarray
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert (actual.flags.writeable, actual.flags.aligned, actual.flags.c_contiguous) == (True,) * 3
    if expected.dtype == object:
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.tobytes() == expected.tobytes()


def as_dict(table):
    keys, values = table.export()
    assert len(set(keys.tolist())) == len(keys)
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def stored(client, values, dtype, *, count=None, shape=()):
    """The values after a trip through a table of this dtype."""
    keys = np.arange(len(values) if count is None else count)
    with client.create_table(key_dtype="int64", value_dtype=dtype, value_shape=shape) as table:
        table.insert(keys, values)
        return table.find(keys)
