import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensortable_core.dtypes import DType
from tensortable_core.strings import Strings

FRAGMENTS = [b"a", b"\0", b"\xc3", b"\xa9", b"\xe4", b"\xb8\xad", b"\xff", "é😀".encode()]


def first_invalid(items):
    return Strings.from_bytes(DType.STR, items).first_invalid_utf8()


def is_utf8(item):
    try:
        item.decode()
    except UnicodeDecodeError:
        return False
    return True


@pytest.mark.parametrize(
    ("items", "position"),
    [
        pytest.param([], None, id="no strings"),
        pytest.param([b"", "中".encode(), b""], None, id="valid"),
        pytest.param([b"a", b"\xc3", b"", b"\xa9"], 1, id="a character cut between neighbours"),
        pytest.param(["é".encode(), b"", b"\xa9"], 2, id="a stray continuation byte"),
        pytest.param([b"a", b"\xed\xa0\x80"], 1, id="a surrogate"),
        pytest.param([b"\xc0\x80"], 0, id="an overlong form"),
    ],
)
def test_the_first_string_that_is_not_utf8_is_found(items, position):
    assert first_invalid(items) == position


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=3).map(b"".join), max_size=5))
def test_checking_utf8_at_once_agrees_with_decoding_each_string(items):
    assert first_invalid(items) == next((i for i, s in enumerate(items) if not is_utf8(s)), None)


def test_a_slice_takes_whole_rows():
    strings = Strings.from_bytes(DType.BYTES, [b"a", b"", b"b\0", b"cc", b"d", b"e"])
    assert strings.reshape((3, 2))[1:2].to_objects().tolist() == [[b"b\0", b"cc"]]
