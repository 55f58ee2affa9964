"""A key that passes the check works in gRPC, and the rest are refused by name."""

import shutil
import subprocess

import pytest

import tensortable as tt
from tensortable_server import Server

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program")

CURVE = "EC -pkeyopt ec_paramgen_curve:"
P256 = CURVE + "P-256"
PSS = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:"


@pytest.fixture
def issue(tmp_path):
    def make(name, algorithm, issuer=None, signing=""):
        request = f"req -x509 -key {name}.key -subj /CN={name} -out {name}.crt {signing}"
        if issuer:
            request += f" -CA {issuer}.crt -CAkey {issuer}.key -addext subjectAltName=IP:127.0.0.1"
        for command in (f"genpkey -algorithm {algorithm} -out {name}.key", request):
            subprocess.run(
                ["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True
            )
        return tmp_path / f"{name}.crt", tmp_path / f"{name}.key"

    return make


def answers(server, *tls):
    with tt.connect(server.address, tls=tt.Tls(*tls), wait_for_ready=False) as client:
        return client.list_containers() == []


@pytest.mark.parametrize(
    ("algorithm", "issuer", "signing"),
    [
        ("RSA", "ED25519", ""),
        (P256, CURVE + "P-521", "-sha512"),
        (CURVE + "P-384", "RSA", PSS + "digest"),
    ],
)
def test_what_passes_works_at_both_ends(issue, algorithm, issuer, signing):
    ca, _ = issue("ca", issuer)
    cert, key = issue("own", algorithm, "ca", signing)
    with Server(tls_cert=cert, tls_key=key, tls_client_ca=ca) as server:
        assert answers(server, ca, cert, key)


@pytest.mark.parametrize(
    ("algorithm", "signing", "problem"),
    [
        ("ED25519", "", "uses Ed25519"),
        ("ED448", "", "uses Ed448"),
        ("RSA-PSS", "", "uses RSA-PSS"),
        (CURVE + "P-224", "", "uses P-224"),
        (CURVE + "P-521", "", "uses P-521"),
        (CURVE + "secp256k1", "", "uses secp256k1"),
        (P256 + " -pkeyopt ec_param_enc:explicit", "", "unnamed curve"),
        ("RSA -pkeyopt rsa_keygen_primes:3", "", "more than two primes"),
        (f"RSA -pkeyopt rsa_keygen_pubexp:{2**40 + 15}", "", "exponent"),
        (P256, PSS + "max", "signature"),
        (P256, "-sha3-256", "signature"),
    ],
)
def test_the_rest_is_refused_at_both_ends_and_in_a_rotation(
    issue, caplog, algorithm, signing, problem
):
    ca, _ = issue("ca", "RSA" if signing else P256)
    cert, key = issue("own", P256, "ca")
    with Server(tls_cert=cert, tls_key=key) as server:
        issue("own", algorithm, "ca", signing)
        assert answers(server, ca)
    assert problem in caplog.text
    with pytest.raises(tt.InvalidArgumentError, match=problem):
        Server(tls_cert=cert, tls_key=key)
    with pytest.raises(tt.InvalidArgumentError, match=problem):
        tt.connect(server.address, tls=tt.Tls(ca, cert, key))


def test_an_unusable_authority_is_refused_unless_it_is_one_of_several(issue):
    (good, _), (bad, _) = issue("good", P256), issue("bad", "ED448")
    cert, key = issue("own", P256, "good")
    with pytest.raises(tt.InvalidArgumentError, match=r"client CA .* uses Ed448"):
        Server(tls_cert=cert, tls_key=key, tls_client_ca=bad)
    bad.write_bytes(bad.read_bytes() + good.read_bytes())
    with Server(tls_cert=cert, tls_key=key, tls_client_ca=bad) as server:
        assert answers(server, bad, cert, key)
