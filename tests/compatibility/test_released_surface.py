"""Nothing that the last release offered goes away without an entry in CHANGELOG.md."""

import pytest

import tensortable as tt
from tensortable_cli.main import app
from tests.compatibility import surface
from tests.compatibility.surface import MODULES, released, unannounced

NO_ENTRIES = "## Unreleased\n"


def test_python_names_and_parameters_stay():
    assert unannounced(released("python"), surface.python(*MODULES)) == []


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_the_adapters_names_and_parameters_stay(framework):
    pytest.importorskip(framework)
    assert unannounced(released(framework), surface.python(f"tensortable.{framework}")) == []


def test_commands_flags_and_variables_stay():
    assert unannounced(released("commands"), surface.commands()) == []


def test_rpcs_fields_and_reasons_stay():
    assert unannounced(released("wire"), surface.wire()) == []


def test_metrics_and_labels_stay():
    pytest.importorskip("prometheus_client")
    assert unannounced(released("metrics"), surface.metrics()) == []


def test_a_lost_method_parameter_position_or_default_is_noticed(monkeypatch):
    monkeypatch.delattr(tt.Table, "insert")
    monkeypatch.setattr(tt.Table, "find", lambda self, keys, *, default: None)
    assert unannounced(released("python"), surface.python(*MODULES), NO_ENTRIES) == [
        "tensortable.Table.find: default?",
        "tensortable.Table.find: default@1",
        "tensortable.Table.find: timeout",
        "tensortable.Table.find: timeout?",
        "tensortable.Table.insert",
    ]


def test_a_lost_command_is_noticed(monkeypatch):
    kept = [it for it in app.registered_commands if it.callback.__name__ != "rm"]
    monkeypatch.setattr(app, "registered_commands", kept)
    assert unannounced(released("commands"), surface.commands(), NO_ENTRIES) == ["tensortable rm"]


@pytest.mark.parametrize(
    ("changelog", "is_announced"),
    [
        ("## Unreleased\n### Removed or renamed\n- `serve --old` is now `--new`.\n", True),
        ("## Unreleased\n### Removed or renamed\n- `load --old` is gone.\n- `serve -x`.\n", False),
        ("## Unreleased\n### Removed or renamed\n### Fixes\n- `serve --old` is faster.\n", False),
        ("## Unreleased\n## 0.1.0\n### Removed or renamed\n- `serve --old` is gone.\n", False),
    ],
)
def test_only_an_unreleased_entry_that_names_the_loss_announces_it(changelog, is_announced):
    old, new = {"tensortable serve": {"--old"}}, {"tensortable serve": {"--new"}}
    lost = [] if is_announced else ["tensortable serve: --old"]
    assert unannounced(old, new, changelog) == lost
