"""What a real API server and its controllers make of the manifests."""

import uuid

import pytest

from tests.kubernetes.control_plane import RefusedError
from tests.kubernetes.namespace import MANIFESTS, Namespace


def test_each_pod_gets_a_volume_of_its_own(deployed, pods):
    claims = {claim["metadata"]["name"] for claim in deployed.list("v1", "PersistentVolumeClaim")}
    assert claims == {f"data-{pod['metadata']['name']}" for pod in pods}


def test_a_pods_name_is_published_before_it_is_ready(deployed, pods):
    for number, pod in enumerate(pods):
        # An address for documentation. Nothing connects to it.
        address = f"192.0.2.{number + 1}"
        not_ready = [{"type": "Ready", "status": "False"}]
        status = {"podIP": address, "podIPs": [{"ip": address}], "conditions": not_ready}
        deployed.set_status(pod, status)

    def endpoints(slices):
        return [endpoint for each in slices for endpoint in each["endpoints"] or ()]

    slices = deployed.wait_for(
        "discovery.k8s.io/v1", "EndpointSlice", lambda slices: len(endpoints(slices)) == len(pods)
    )
    # DNS answers for those that are marked ready.
    published = {each["hostname"] for each in endpoints(slices) if each["conditions"]["ready"]}
    assert published == {pod["metadata"]["name"] for pod in pods}
    assert {port["port"] for each in slices for port in each["ports"] or ()} == {7433, 8433, 9433}


@pytest.mark.parametrize(("ready", "allowed"), [(3, 1), (2, 0)])
def test_the_budget_lets_one_pod_go_at_a_time(deployed, pods, ready, allowed):
    for number, pod in enumerate(pods):
        deployed.set_status(pod, {"conditions": [{"type": "Ready", "status": str(number < ready)}]})
    (budget,) = deployed.wait_for(
        "policy/v1", "PodDisruptionBudget", lambda it: it[0]["status"]["currentHealthy"] == ready
    )
    assert budget["status"]["disruptionsAllowed"] == allowed


def test_only_the_ports_with_tokens_are_open_to_all(deployed, pods):
    (policy,) = deployed.list("networking.k8s.io/v1", "NetworkPolicy")
    selected = policy["spec"]["podSelector"]["matchLabels"].items()
    assert all(selected <= pod["metadata"]["labels"].items() for pod in pods)
    open_to_all = [rule["ports"] for rule in policy["spec"]["ingress"] if "from" not in rule]
    assert open_to_all == [[{"port": name, "protocol": "TCP"} for name in ("grpc", "direct")]]


@pytest.mark.parametrize(
    ("file", "right", "wrong", "complaint"),
    [
        ("service", "publishNotReadyAddresses", "publishUnreadyAddresses", "unknown field"),
        ("disruption-budget", "maxUnavailable: 1", "maxUnavailable: one", "maxUnavailable"),
        ("stateful-set", "readinessProbe", "readynessProbe", "unknown field"),
        ("stateful-set", "livenessProbe", "readinessProbe", "already set"),
        ("stateful-set", "Escalation: false", "Escalation: true", "would violate PodSecurity"),
    ],
)
def test_a_broken_manifest_is_refused(plane, file, right, wrong, complaint):
    manifest = (MANIFESTS / f"{file}.yaml").read_text()
    with pytest.raises(RefusedError, match=complaint):
        Namespace(plane, uuid.uuid4().hex).create(manifest.replace(right, wrong))
