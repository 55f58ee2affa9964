"""URLs through fsspec, and files that the safetensors library wrote."""

import functools
import gzip
import http.server
import threading

import numpy as np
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


@pytest.fixture
def site(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_web_server_need_not_serve_parts_of_files(client, site, tmp_path):
    np.savez(tmp_path / "m.npz", m=np.eye(3))
    assert_identical(client.load_embedding(None, f"{site}/m.npz?v=1").export(), np.eye(3))
    with pytest.raises(tt.InvalidArgumentError, match=r"absent\.txt.*(404|no such file)"):
        client.load_table(None, f"{site}/absent.txt")


def test_each_dtype_of_safetensors_keeps_its_bits(client, tmp_path):
    matrices = {dtype: awkward(dtype).reshape(3, 2) for dtype in VALUE_DTYPES[:-2]}
    safetensors_numpy.save_file(matrices, path := tmp_path / "model")
    for name, matrix in matrices.items():
        assert_identical(client.load_embedding(None, path, tensor=name).export(), matrix)
