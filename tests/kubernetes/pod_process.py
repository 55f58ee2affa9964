"""A pod's container as a process on loopback, with a folder for each of its volumes."""

import http.client
import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.support.cluster import free_port


def variables_of(pod):
    """As the kubelet works them out."""
    (container,) = pod["spec"]["containers"]
    variables = {}
    for each in container["env"]:
        if source := each.get("valueFrom"):
            part, field = source["fieldRef"]["fieldPath"].split(".")
            variables[each["name"]] = pod[part][field]
        else:
            value = re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], each["value"])
            variables[each["name"]] = value
    return variables


class PodProcess:
    """`secrets` has each Secret's files. Only hosts, ports and the root of paths are changed."""

    def __init__(self, pod, root, secrets, etcd_url):
        (self.container,) = pod["spec"]["containers"]
        self._root, self.log = root, root / "log"
        self._ports = {port["containerPort"]: free_port() for port in self.container["ports"]}
        self._mount(pod, secrets)
        variables = {name: self._local(value) for name, value in variables_of(pod).items()}
        variables["TENSORTABLE_ETCD"] = etcd_url
        self.address = variables["TENSORTABLE_ADVERTISE"]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TENSORTABLE_")}
        command = [sys.executable, "-m", "tensortable_cli", *self.container["args"]]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, env=inherited | variables, stderr=log)

    def passes(self, probe):
        assert self.process.poll() is None, self.log.read_text()
        request = self.container[probe]["httpGet"]
        (port,) = (it for it in self.container["ports"] if it["name"] == request["port"])
        link = http.client.HTTPConnection(
            "127.0.0.1", self._ports[port["containerPort"]], timeout=30
        )
        try:
            with closing(link):
                link.request("GET", request["path"])
                return link.getresponse().status == 200
        except OSError:
            return False

    def _mount(self, pod, secrets):
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        for mount in self.container["volumeMounts"]:
            volume, folder = volumes[mount["name"]], Path(self._local(mount["mountPath"]))
            folder.mkdir(parents=True)
            if "persistentVolumeClaim" in volume:
                (folder / "lost+found").mkdir()
            elif "secret" in volume:
                # The kubelet's files are links too.
                (folder / "..data").mkdir()
                for name, contents in secrets[volume["secret"]["secretName"]].items():
                    (folder / "..data" / name).write_bytes(contents)
                    (folder / "..data" / name).chmod(volume["secret"]["defaultMode"])
                    (folder / name).symlink_to(f"..data/{name}")

    def _local(self, value):
        if value.startswith("/"):
            return f"{self._root}{value}"
        if address := re.fullmatch(r"[\w.-]+:(\d+)", value):
            return f"127.0.0.1:{self._ports[int(address[1])]}"
        return value

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.process:
            self.process.kill()
