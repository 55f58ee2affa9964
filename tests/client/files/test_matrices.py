import gzip
import io
import json
import pickle
import zipfile

import numpy as np
import pytest

import tensortable as tt
from tensortable._files import tensors
from tests.client.samples import VALUE_DTYPES, assert_identical, awkward

MATRIX = np.arange(12, dtype="f4").reshape(4, 3)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(save=np.savez, **arrays):
    save(file := io.BytesIO(), **arrays)
    return file.getvalue()


def safetensors(data, **header):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="F32", shape=(4, 3), offsets=(0, 48)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def zipped(name, data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, data)
    return file.getvalue()


@pytest.fixture
def matrix_of(client, write):
    """The file has no name to go by."""

    def matrix_of(data, **options):
        with client.load_embedding(None, write("weights", data), **options) as embedding:
            return embedding.export()

    return matrix_of


@pytest.mark.parametrize("dtype", sorted(set(VALUE_DTYPES) - {"bfloat16", "str", "bytes"}))
@pytest.mark.parametrize("byte_order", "<>")
def test_every_number_keeps_its_bits(matrix_of, dtype, byte_order):
    matrix = awkward(dtype).reshape(3, 2)
    assert_identical(matrix_of(npy(matrix.astype(matrix.dtype.newbyteorder(byte_order)))), matrix)


def test_strings_and_empty_matrices(matrix_of):
    assert matrix_of(npy(np.array([["a", "中é"]], ">U2"))).tolist() == [["a", "中é"]]
    for shape in ((0, 3), (3, 0)):
        assert_identical(matrix_of(npy(np.zeros(shape, "f4"))), np.zeros(shape, "f4"))


@pytest.mark.parametrize("shape", [(50, 7), (50, 2, 3)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("band_bytes", [1, 500, 1 << 20])
@pytest.mark.parametrize(
    "save",
    [npy, lambda m: gzip.compress(npy(m)), lambda m: npz(np.savez_compressed, m=m)],
    ids=["npy", "gzip", "npz"],
)
def test_either_order_in_many_parts(matrix_of, monkeypatch, shape, order, band_bytes, save):
    monkeypatch.setattr(tensors, "_PART_BYTES", 200)
    monkeypatch.setattr(tensors, "_BAND_BYTES", band_bytes)
    matrix = np.arange(np.prod(shape), dtype="i4").reshape(shape)
    assert_identical(matrix_of(save(np.asarray(matrix, ">i4", order))), matrix)


def test_a_tensor_is_chosen_by_name(matrix_of):
    assert_identical(matrix_of(npz(a=MATRIX, b=-MATRIX, c=np.array([{}])), tensor="b"), -MATRIX)
    data = safetensors(
        b"x" + MATRIX.tobytes(), a=entry("F8_E5M2", [1], [0, 1]), b=entry(offsets=[1, 49])
    )
    assert_identical(matrix_of(data, tensor="b"), MATRIX)
    assert_identical(matrix_of(gzip.compress(data), tensor="b"), MATRIX)


def test_bfloat16_keeps_its_bits(matrix_of):
    matrix = awkward("bfloat16").reshape(2, 3)
    data = safetensors(matrix.tobytes(), __metadata__={"a": "b"}, w=entry("BF16", [2, 3], [0, 12]))
    assert_identical(matrix_of(data), matrix)


def test_a_long_list_of_tensors_starts_with_the_tallest_matrix(matrix_of):
    data = npz(**{f"bias{n}": np.zeros(9) for n in range(30)}, head=MATRIX.T, words=MATRIX)
    with pytest.raises(tt.InvalidArgumentError, match=r"tensor=: 'words' .*, 'head'.* and 12 more"):
        matrix_of(data)


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("data", "options", "problem"),
    [
        (npy(MATRIX[0]), {}, "two or more dimensions"),
        (npy(MATRIX.astype(complex)), {}, "cannot hold 'complex128'"),
        (npy(awkward("bfloat16").reshape(2, 3)), {}, "for bfloat16, use safetensors"),
        (npy(np.array([[{}]])), {}, "pickled objects"),
        (npz(a=np.array([[{}]])), {}, "tensor 'a': .*pickled objects"),
        (pickle.dumps(MATRIX), {}, "never|ever unpickled"),
        (zipped("model/data.pkl", b""), {}, "PyTorch"),
        (zipped("xl/workbook.xml", b""), {}, "spreadsheet"),
        (npy(MATRIX) * 2, {}, "more follows"),
        (gzip.compress(npy(MATRIX) * 2), {}, "more follows"),
        (gzip.compress(npy(MATRIX)[:-1]), {}, "cut short"),
        (npy(MATRIX).replace(b"(4, 3)", b"(-4,3)"), {}, "no valid .npy header"),
        (npy(MATRIX), {"tensor": "w"}, "tensor= does not apply"),
        (flipped(npz(a=MATRIX), 200), {}, "damaged"),
        (npz(a=MATRIX), {"tensor": "b"}, r"no tensor 'b'; it has 'a' \(float32, \[4, 3\]\)"),
        (safetensors(bytes(48), w=entry(shape=[5, 3])), {}, "does not take 48 bytes"),
        (safetensors(bytes(48), w=entry(), v=entry()), {}, "overlap"),
        (safetensors(bytes(49), w=entry()), {}, "more follows"),
        (safetensors(bytes(48), w=[]), {}, "no valid safetensors header"),
        (safetensors(bytes(12), w=entry("F8_E4M3", offsets=[0, 12])), {}, "hold 'F8_E4M3'"),
        (safetensors(b""), {}, "no tensor"),
        (b"a\nb\n", {}, "load it as a table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused(matrix_of, data, options, problem):
    with pytest.raises(tt.InvalidArgumentError, match=f"weights.*({problem})"):
        matrix_of(data, **options)


@pytest.mark.parametrize(
    "data",
    [npy(MATRIX), npz(a=MATRIX), gzip.compress(npy(MATRIX)), safetensors(bytes(48), w=entry())],
    ids=["npy", "npz", "gzip", "safetensors"],
)
def test_a_file_that_is_cut_anywhere_is_refused(matrix_of, data):
    for length in range(len(data)):
        with pytest.raises(tt.InvalidArgumentError, match="weights"):
            matrix_of(data[:length])
