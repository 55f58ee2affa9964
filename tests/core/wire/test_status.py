"""An error's message always fits in a gRPC status."""

from urllib.parse import quote

import pytest

from tensortable_core.errors import TensorTableError
from tensortable_core.wire.status import capped_message


def test_a_short_message_is_kept_whole():
    assert capped_message(TensorTableError("no key 'é'")) == "no key 'é'"


@pytest.mark.parametrize("filler", ["x", "é", "😀", "\n"])
def test_a_long_message_loses_its_middle_and_fits_even_when_escaped(filler):
    message = capped_message(TensorTableError(f"expected {filler * 50_000} got this"))
    assert message.startswith("expected ")
    assert message.endswith(" got this")
    assert len(quote(message)) < 6000


def test_a_lone_surrogate_is_escaped():
    assert capped_message(TensorTableError("a\ud800")) == "a\\ud800"
