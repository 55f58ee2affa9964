import numpy as np
import pytest

from tensortable_core.kernels.buffer import Buffer
from tensortable_core.limits import MIB


def test_growth_keeps_the_rows_adds_zeros_and_costs_what_was_announced():
    buffer, filled = Buffer.zeros(np.int32, (3,)), 0
    for rows in (1, 2, 100, 50_000, 100_000, 100_001, 500_000):
        expected_bytes = buffer.nbytes + buffer.growth(rows)
        buffer.grow(rows)
        assert buffer.nbytes == expected_bytes
        assert (buffer.array[:filled] == np.arange(1, filled + 1)[:, None]).all()
        assert not buffer.array[filled:].any()
        buffer.array[:rows], filled = np.arange(1, rows + 1)[:, None], rows


def test_growing_row_by_row_seldom_resizes():
    buffer, capacities = Buffer.zeros(np.uint8, (1024,)), set()
    for rows in range(4096):
        buffer.grow(rows)
        capacities.add(len(buffer.array))
    assert len(capacities) < 30
    assert max(capacities) <= 4096 * 9 / 8


def test_a_view_taken_before_growth_stays_valid():
    buffer = Buffer.zeros(np.uint8, (), 2 * MIB)
    buffer.array[:] = 7
    view = buffer.array[-10:]
    buffer.grow(8 * MIB)
    assert view.tolist() == [7] * 10
    assert (buffer.array[: 2 * MIB] == 7).all()


@pytest.mark.parametrize("kept", [10, MIB + 10])
def test_room_given_up_comes_back_as_zeros(kept):
    buffer = Buffer.zeros(np.uint8, (), 2 * MIB)
    buffer.array[:] = 7
    buffer.resize(kept)
    buffer.grow(2 * MIB)
    assert (buffer.array[:kept] == 7).all()
    assert not buffer.array[kept:].any()


def test_rows_of_no_elements_take_no_room():
    buffer = Buffer.zeros(np.float32, (0,))
    buffer.grow(10**7)
    assert (buffer.array.shape, buffer.nbytes) == ((10**7, 0), 0)
