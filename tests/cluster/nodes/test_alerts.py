"""The shipped alert rules, against a real node's metrics."""

import re
from pathlib import Path

import pytest

from tensortable_core.errors import Reason
from tests.compatibility.surface import metrics, node_metrics

RULES = (Path(__file__).parents[3] / "deploy" / "alerts.yaml").read_text()


def test_each_rules_metrics_and_labels_exist(url):
    pytest.importorskip("prometheus_client")
    known = metrics() | node_metrics(url)
    rules = RULES.split("- alert: ")[1:]
    assert len(rules) > 10
    for rule in rules:
        names = re.findall(r"tensortable_\w+", rule)
        assert names, rule
        assert set(names) <= known.keys(), rule
        labels = {"job", "instance"}.union(*(known[name] for name in names))
        assert set(re.findall(r"\$labels\.(\w+)", rule)) <= labels, rule
        assert set(re.findall(r'reason!?="(\w+)"', rule)) <= set(Reason.__members__), rule
