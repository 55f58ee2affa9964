import base64
import json
import re
import shlex
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

import tensortable as tt
from tensortable_server import Server
from tensortable_server.access.token_edits import add_token
from tensortable_server.access.tokens import Level
from tests.support.processes import PATIENCE

pytest.importorskip("grpc_reflection")
trustme = pytest.importorskip("trustme")
pytestmark = pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")

PAGE = Path(__file__).parents[3] / "docs" / "wire-protocol.md"


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("is_secured", [False, True])
def test_the_find_in_the_docs(tmp_path, is_secured):
    options, credentials, flags = {}, {}, ["-plaintext"]
    if is_secured:
        authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
        authority.cert_pem.write_to_path(ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        _, token = add_token(tmp_path / "tokens", {"default": Level.WRITE})
        options = {"tls_cert": pem, "tls_key": pem, "tokens": tmp_path / "tokens"}
        credentials = {"tls": tt.Tls(ca), "token": token}
        flags = ["-cacert", str(ca), "-H", f"authorization: Bearer {token}"]
    with Server(**options) as server, tt.connect(server.address, **credentials) as client:
        vocab = client.create_table("vocab", key_dtype="str", value_dtype="int64")
        vocab.insert(["world", "hello"], [7, 3])
        (sample,) = re.findall(r"```sh\n(grpcurl .*?)```", PAGE.read_text(), re.DOTALL)
        sample = sample.replace("127.0.0.1:7433", server.address)
        answer = output_of(*shlex.split(sample.replace("-plaintext", shlex.join(flags))))
        (values,) = json.loads(answer)["values"]
        assert struct.unpack("<2q", base64.b64decode(values["data"])) == (3, 7)
        assert "rpc Exchange" in output_of("grpcurl", *flags, server.address, "describe")
        health = output_of("grpcurl", *flags, server.address, "grpc.health.v1.Health/Check")
        assert json.loads(health) == {"status": "SERVING"}
