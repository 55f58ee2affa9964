"""deploy/compose.secure.yaml, set up as docs/operations.md says."""

from types import SimpleNamespace

import pytest
import trustme

import tensortable as tt
from tests.compose.harness.commands import ROOT, docker
from tests.compose.harness.project import DEPLOY, Project
from tests.support.processes import wait_until

pytestmark = pytest.mark.compose

FILES = (DEPLOY / "compose.yaml", DEPLOY / "compose.secure.yaml")


@pytest.fixture(scope="module")
def secrets(image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    authority = trustme.CA()
    server = authority.issue_cert("server", "127.0.0.1")
    caller = authority.issue_cert("caller")
    for name, pem in {
        "server/cert.pem": server.cert_chain_pems[0],
        "server/key.pem": server.private_key_pem,
        "server/client-ca.pem": authority.cert_pem,
        "client/ca.pem": authority.cert_pem,
        "client/cert.pem": caller.cert_chain_pems[0],
        "client/key.pem": caller.private_key_pem,
    }.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        pem.write_to_path(path)
        # In place of chown, which needs root. The folder above keeps other users out.
        path.chmod(0o644)
        path.parent.chmod(0o777)

    def token(grant):
        return docker(
            *("run", "--rm", "--network=none", f"--volume={folder}/server:/secrets", image),
            *("token", "--tokens", "/secrets/tokens", "--grant", grant),
        )

    variables = {
        "TENSORTABLE_SECRETS": str(folder),
        "LOADER_TOKEN": token("default=write"),
        "TRAINER_TOKEN": token("default=read"),
    }
    return SimpleNamespace(client=folder / "client", token=token, variables=variables)


@pytest.fixture(scope="module")
def stack(image, secrets):
    with Project(image, *FILES, **secrets.variables) as project:
        project.up()
        project["loader"].output()
        yield project


def connect(stack, **options):
    return tt.connect(stack["server"].address(), wait_for_ready=False, **options)


def test_the_server_is_healthy_and_a_trainer_looks_up_with_its_token(stack):
    assert stack.start("trainer").output().split()[-2:] == ["cocoa", "3"]
    stack["server"].wait_until_healthy()


def test_a_caller_needs_tls_and_a_token_that_grants_the_call(stack, secrets):
    tls = tt.Tls(ca=secrets.client / "ca.pem")
    reader = secrets.variables["TRAINER_TOKEN"]
    with connect(stack, token=reader) as client, pytest.raises(tt.UnavailableError):
        client.list_resources()
    with connect(stack, tls=tls) as client, pytest.raises(tt.UnauthenticatedError):
        client.list_resources()
    with connect(stack, tls=tls, token=reader) as client:
        vocab = client.open_table("vocab")
        with pytest.raises(tt.PermissionDeniedError):
            vocab.delete()
        assert vocab.find("tea") == 1


def test_a_new_token_reaches_the_running_server(stack, secrets):
    tls = tt.Tls(ca=secrets.client / "ca.pem")
    with connect(stack, tls=tls, token=secrets.token("default=read")) as client:

        def is_accepted():
            try:
                return client.open_table("vocab").find("tea") == 1
            except tt.UnauthenticatedError:
                return False

        wait_until(is_accepted, "the server to read the new token")


def test_the_health_check_needs_no_client_certificate(image, secrets):
    mutual = ROOT / "tests/compose/mutual-tls.yaml"
    ca, cert, key = (secrets.client / f"{name}.pem" for name in ("ca", "cert", "key"))
    token = secrets.variables["TRAINER_TOKEN"]
    with Project(image, *FILES, mutual, **secrets.variables) as stack:
        stack.up("server")
        stack["server"].wait_until_healthy()
        with connect(stack, tls=tt.Tls(ca=ca, cert=cert, key=key), token=token) as client:
            assert client.list_resources() == []
        with (
            connect(stack, tls=tt.Tls(ca=ca), token=token) as client,
            pytest.raises(tt.UnavailableError),
        ):
            client.list_resources()


def test_the_open_file_alone_does_not_bring_the_secured_data_back_open(image, secrets):
    with Project(image, *FILES, **secrets.variables) as stack:
        stack.up("server")
        stack["server"].wait_until_healthy()
        stack.use_files(FILES[0])
        stack.up("server")
        wait_until(lambda: "--drop-auth" in stack["server"].logs(), "the server's refusal")
