"""torch and TensorFlow tensors."""

import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import FLOAT_DTYPES, assert_identical, awkward, stored

DTYPES = ["bool", "uint8", "int32", "int64", *FLOAT_DTYPES]
VALUES = [[1, 0], [1, 1]]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_strided_torch_tensor_keeps_its_dtype_and_order(client, torch, dtype):
    tensor = torch.tensor(VALUES).to(getattr(torch, dtype)).T
    assert_identical(client.create_embedding(None, tensor).export(), np.array(VALUES, dtype).T)


def test_a_torch_parameter_or_a_list_of_its_rows_is_read_without_its_gradient(client, torch):
    weight = torch.nn.Parameter(torch.tensor([[0.5, 1.5]], dtype=torch.bfloat16))
    for values in (weight, list(weight)):
        assert stored(client, values, "float32", shape=2).tolist() == [[0.5, 1.5]]


def test_torch_tensors_are_keys_and_defaults(client, torch):
    table = client.create_table(key_dtype="int64", value_dtype="float32")
    table.insert(torch.tensor([2**53 + 1]), [1.5])
    assert table.find(torch.tensor([2**53 + 1, 2**53]), torch.tensor(7.0)).tolist() == [1.5, 7]


def test_a_torch_tensor_off_the_cpu_is_refused(client, torch):
    with pytest.raises(tt.InvalidArgumentError, match=r"call \.cpu\(\)"):
        stored(client, torch.empty(2, device="meta"), "float32")


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_tensorflow_tensor_keeps_its_dtype(client, tf, dtype):
    matrix = np.array(VALUES, dtype)
    assert_identical(client.create_embedding(None, tf.constant(matrix)).export(), matrix)


def test_a_tensorflow_variable_is_read(client, tf):
    assert stored(client, tf.Variable([0.5, 1.5]), "float32", count=2).tolist() == [0.5, 1.5]


def test_tensorflow_strings_keep_every_byte(client, tf):
    table, keys = client.create_table(key_dtype="bytes", value_dtype="int64"), awkward("bytes")
    table.insert(tf.constant(keys.tolist()), range(6))
    assert table.find(keys).tolist() == list(range(6))
    assert table.find(tf.constant(b"a\0")).item() == 3
