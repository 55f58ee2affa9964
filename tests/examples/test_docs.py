import re
from pathlib import Path

import pytest

import tensortable as tt
from tensortable_core.errors import Reason
from tensortable_server import Server

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


# The wire protocol's sample needs generated stubs, so tests/packaging runs it. The cluster
# protocol's is the shard hash, which tests/cluster checks.
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if samples_in(page) and not page.name.endswith("-protocol.md")],
    ids=lambda page: page.name,
)
def test_the_samples_run_and_their_assertions_hold(page, monkeypatch, tmp_path):
    for framework in re.findall(r"^import (torch|tensorflow)\b", page.read_text("utf-8"), re.M):
        pytest.importorskip(framework)
    if re.search(r"\.(csv|parquet)\b", "".join(samples_in(page))):
        pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    with Server() as server:
        monkeypatch.setenv("TENSORTABLE_ADDRESS", server.address)
        names = {}
        exec(compile("\n".join(samples_in(page)), page.name, "exec"), names)
        names["client"].close()
    assert isinstance(names["client"], tt.Client)


def test_every_reason_is_explained():
    text = (ROOT / "docs" / "errors.md").read_text("utf-8")
    assert set(re.findall(r"^\| `([A-Z_]+)` \|", text, re.MULTILINE)) == set(Reason)


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
