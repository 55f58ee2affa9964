"""URLs through fsspec, and files that the safetensors library wrote."""

import gzip

import pytest

import tensortable as tt
from tests.client.samples import VALUE_DTYPES, as_dict, assert_identical, awkward

fsspec = pytest.importorskip("fsspec")
safetensors_numpy = pytest.importorskip("safetensors.numpy")


def test_a_url_is_read_like_a_path(client, container, write):
    with fsspec.open(url := f"memory://{container}/vocab.txt.gz", "wb") as file:
        file.write(gzip.compress(b"a\nb\n"))
    assert as_dict(client.load_table(None, url)) == {"a": 0, "b": 1}
    assert as_dict(client.load_table(None, write("v", "c\n").as_uri())) == {"c": 0}


@pytest.mark.parametrize("url", ["memory://ann:hush@host/absent?key=hush", "nosuch://a:hush@b/c"])
def test_a_url_that_fails_is_named_without_its_secrets(client, url):
    with pytest.raises(tt.InvalidArgumentError, match=r"://(host|b)/.*cannot read it") as caught:
        client.load_table(None, url)
    assert "hush" not in str(caught.value)


def test_each_dtype_of_safetensors_keeps_its_bits(client, tmp_path):
    matrices = {dtype: awkward(dtype).reshape(3, 2) for dtype in VALUE_DTYPES[:-2]}
    safetensors_numpy.save_file(matrices, path := tmp_path / "model")
    for name, matrix in matrices.items():
        assert_identical(client.load_embedding(None, path, tensor=name).export(), matrix)
