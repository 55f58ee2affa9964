import numpy as np
import pytest

from tensortable_core.dtypes import DType
from tensortable_core.fields import Field
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.limits import MIB


@pytest.mark.parametrize("width", [256, 1000, 3 * MIB + 1])
def test_a_large_column_keeps_its_rows_and_reserves_little_more_than_them(width):
    rows = np.random.default_rng(0).integers(0, 256, (40 * MIB // width, width), np.uint8)
    reserved = []
    builder = ColumnsBuilder([Field("", DType.UINT8, (width,))], Workspace(reserved.append))
    for part in np.array_split(rows, 13):
        builder.append([part])
    assert np.array_equal(builder.finish()[0].buffers[0].array, rows)
    assert rows.nbytes <= sum(reserved) <= rows.nbytes * 9 // 8 + 2 * MIB
