import gzip
import http.server
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import as_dict
from tests.support.processes import run_function
from tests.support.proxy import Proxy

ENTRIES = {"a": 0, "b": 1}


def test_gzip_is_known_by_content_and_may_have_several_members(load):
    assert load("v.txt", gzip.compress(b"a\n") + gzip.compress(b"b\n")) == ENTRIES
    assert load("v.txt.gz", "a\nb\n") == ENTRIES


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-8] + bytes(8)])
def test_damaged_gzip_is_refused(load, damage):
    with pytest.raises(tt.InvalidArgumentError, match=r"v\.gz.*cut short or damaged"):
        load("v.gz", damage(gzip.compress(b"a\nb\n")))


def test_a_pipe_is_read_once(client, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[b"a\nb\n"], daemon=True).start()
    assert as_dict(client.load_table(None, pipe)) == ENTRIES


@pytest.mark.parametrize("name", ["a::b", " my é.txt", "x[1]*.txt", "what?.txt", "-"])
def test_a_path_is_never_a_pattern_or_a_url(client, write, tmp_path, monkeypatch, name):
    write(name, "a\nb\n")
    monkeypatch.chdir(tmp_path)
    assert as_dict(client.load_table(None, name)) == ENTRIES


@pytest.mark.parametrize("path", ["absent.txt", "", "a\0b", "x" * 5000])
def test_what_cannot_be_read_is_a_bad_file(client, path):
    with pytest.raises(tt.InvalidArgumentError, match="cannot read it") as caught:
        client.load_table("t", path)
    assert caught.value.reason == "BAD_FILE"


class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != "Basic YW5uOmh1c2g=":
            return self.send_error(401)
        self.send_response(200)
        self.send_header("Content-Length", "9" if "short" in self.path else "4")
        self.end_headers()
        return self.wfile.write(b"a\nb\n")


def test_a_download_must_be_whole_and_its_secrets_stay_out_of_errors(client, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://{{}}:hush@127.0.0.1:{site.server_port}/{{}}.txt?key=hush"
        assert as_dict(client.load_table(None, url.format("ann", "vocab"))) == ENTRIES
        for user, name, problem in [("bo", "vocab", "401"), ("ann", "short", "5 bytes early")]:
            with pytest.raises(tt.InvalidArgumentError, match=f"{name}.txt.*{problem}") as caught:
                client.load_table(None, url.format(user, name))
            assert "hush" not in str(caught.value)
        site.shutdown()


@pytest.fixture
def midway(server, container, tmp_path):
    """A load of 32 MB that is held up on the network: its file, rows, proxy and future."""
    matrix = np.arange(8_000_000, dtype="i4").reshape(-1, 100)
    np.save(path := tmp_path / "m.npy", matrix)
    with (
        ThreadPoolExecutor(1) as pool,
        Proxy(server.address) as proxy,
        tt.connect(proxy.address, container=container) as distant,
    ):
        proxy.requests.hold(after=1 << 20)
        loading = pool.submit(distant.load_embedding, "m", path)
        proxy.requests.wait_until_holding()
        yield path, matrix, proxy, loading


def test_a_lost_connection_reads_the_file_again(client, midway):
    _, matrix, proxy, loading = midway
    assert client.list_resources() == []
    proxy.cut()
    loading.result()
    assert np.array_equal(client.open_embedding("m").export(), matrix)


@pytest.mark.parametrize("change", ["overwritten", "truncated"])
def test_a_file_that_changes_meanwhile_is_refused(client, midway, change):
    path, matrix, proxy, loading = midway
    np.save(path, -matrix if change == "overwritten" else matrix[:1])
    proxy.requests.open()
    with pytest.raises(tt.InvalidArgumentError, match="changed while it was being read"):
        loading.result()
    assert client.list_resources() == []


def load_without_extras(address, container, vocabulary, matrix):
    sys.modules.update(dict.fromkeys(["pyarrow", "safetensors", "fsspec", "pandas"]))
    with tt.connect(address, container=container) as client:
        print(client.load_table("v", vocabulary).size(), client.load_embedding("m", matrix).size())
        with pytest.raises(ImportError, match=r"fsspec: pip install 'tensortable\[files\]'"):
            client.load_table("t", "memory://vocab.txt")


def test_a_plain_install_loads_vocabularies_and_npy(client, server, container, write, tmp_path):
    np.save(tmp_path / "m.npy", np.ones((3, 2)))
    paths = str(write("v.txt", "a\nb\n")), str(tmp_path / "m.npy")
    assert run_function(load_without_extras, server.address, container, *paths)[0] == "2 3\n"
