"""A real Kubernetes API server and its controllers, on loopback. With no kubelet, no pod runs."""

import http.client
import json
import secrets
import ssl
import subprocess
from contextlib import ExitStack, closing

import trustme

from tests.support.cluster import Etcd, free_port
from tests.support.processes import wait_until

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager")

_CONTROLLERS = "statefulset,disruption,endpointslice,serviceaccount"
_START_SECONDS = 180


class RefusedError(Exception):
    pass


class ControlPlane(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._port, self._token = folder, free_port(), secrets.token_hex()
        self._processes = {}
        self._authority = trustme.CA()
        self._tls = ssl.create_default_context(cadata=self._authority.cert_pem.bytes().decode())

    def start(self):
        self._start_api_server(self.enter_context(Etcd(self._folder / "etcd")))
        wait_until(self._is_ready, "kube-apiserver", _START_SECONDS)
        self._start_controllers()

    def call(self, method, path, body=None, content_type="application/json"):
        """A `body` of text is YAML, which goes to the server as it was written."""
        if isinstance(body, str):
            content_type = "application/yaml"
        elif body is not None:
            body = json.dumps(body)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        link = http.client.HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=60)
        with closing(link):
            link.request(method, path, body, headers)
            response = link.getresponse()
            text = response.read().decode()
        # Such as for an old API, or a template whose pods the namespace would refuse.
        if warning := response.getheader("Warning"):
            raise RefusedError(warning)
        if response.status >= 300:
            raise RefusedError(text)
        return json.loads(text) if text.startswith("{") else text

    def _is_ready(self):
        self.check_running()
        try:
            return self.call("GET", "/readyz") == "ok"
        except (OSError, RefusedError):
            return False

    def check_running(self):
        for program, process in self._processes.items():
            assert process.poll() is None, (self._folder / f"{program}.log").read_text()[-4000:]

    def _start_api_server(self, etcd):
        certificate = self._authority.issue_cert("127.0.0.1")
        cert = self._write("cert.pem", certificate.cert_chain_pems[0].bytes().decode())
        key = self._write("key.pem", certificate.private_key_pem.bytes().decode())
        tokens = self._write("tokens.csv", f"{self._token},tests,tests,system:masters\n")
        self._start(
            "kube-apiserver",
            f"--etcd-servers={etcd.url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            # It would refuse to publish a loopback address.
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            f"--tls-cert-file={cert}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=tests",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.0.0.0/24",
        )

    def _start_controllers(self):
        authority = self._write("ca.pem", self._authority.cert_pem.bytes().decode())
        cluster = {"server": f"https://127.0.0.1:{self._port}", "certificate-authority": authority}
        configuration = {
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": "tests", "user": {"token": self._token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
            "current-context": "tests",
        }
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self._write('kubeconfig', json.dumps(configuration))}",
            f"--controllers={_CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def _start(self, program, *flags):
        with (self._folder / f"{program}.log").open("wb") as log:
            process = subprocess.Popen([program, *flags], stdout=log, stderr=log)
        self._processes[program] = self.enter_context(process)
        self.callback(process.kill)

    def _write(self, name, text):
        (self._folder / name).write_text(text)
        return str(self._folder / name)
