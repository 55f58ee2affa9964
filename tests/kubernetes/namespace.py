"""A namespace that holds its pods to the restricted security standard."""

import re
from pathlib import Path

from tests.support.processes import wait_until

MANIFESTS = Path(__file__).parents[2] / "deploy" / "kubernetes"

_LABELS = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}


class Namespace:
    def __init__(self, plane, name):
        self.name, self._plane = name, plane
        plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": _LABELS}})

    def create(self, manifest):
        version = re.search(r"(?m)^apiVersion: (\S+)", manifest)[1]
        kind = re.search(r"(?m)^kind: (\S+)", manifest)[1]
        return self._plane.call(
            "POST", f"{self._path(version, kind)}?fieldValidation=Strict", manifest
        )

    def list(self, version, kind):
        self._plane.check_running()
        return self._plane.call("GET", self._path(version, kind))["items"]

    def wait_for(self, version, kind, condition):
        """All of that kind, once they pass."""

        def passing():
            items = self.list(version, kind)
            return items and condition(items) and items

        return wait_until(passing, f"the controllers to make or update a {kind}", timeout=90)

    def set_status(self, pod, status):
        """As its kubelet would."""
        path = f"{self._path('v1', 'Pod')}/{pod['metadata']['name']}/status"
        self._plane.call("PATCH", path, {"status": status}, "application/merge-patch+json")

    def _path(self, version, kind):
        root = "apis" if "/" in version else "api"
        plural = re.sub("y$", "ie", kind.lower()) + "s"
        return f"/{root}/{version}/namespaces/{self.name}/{plural}"
