import doctest
import re
import shlex
from pathlib import Path

import pytest

import tensortable as tt
from tensortable_cli.main import run
from tensortable_core.errors import Reason
from tensortable_server import Server
from tests.support.user_suite import run_pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
# tests/integrations runs their samples, on engines that it has started.
INTEGRATIONS = [ROOT / "docs" / f"{name}.md" for name in ("feast", "ray", "spark")]
# Its sample sets the tracer of the whole process, so tests/client/test_tracing.py runs it apart.
INTEGRATIONS.append(ROOT / "docs" / "tracing.md")


def samples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


# The wire protocol's sample needs generated stubs, so tests/packaging runs it. The cluster
# protocol's is the shard hash, which tests/cluster checks.
@pytest.mark.parametrize(
    "page",
    [
        it
        for it in PAGES
        if samples_in(it) and it not in (TUTORIAL, *INTEGRATIONS) and "-protocol" not in it.name
    ],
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


def test_the_tutorial_runs_from_top_to_bottom_and_prints_what_it_shows(
    monkeypatch, tmp_path, capsys
):
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = re.findall(
        r"^```(python|console)\n(.*?)^```", TUTORIAL.read_text("utf-8"), re.S | re.M
    )
    checker, names = doctest.OutputChecker(), {}
    with Server(data_dir="data") as server:
        monkeypatch.setenv("TENSORTABLE_ADDRESS", server.address)
        for language, block in blocks:
            if language == "python":
                exec(compile(block, TUTORIAL.name, "exec"), names)
                continue
            for command, shown in re.findall(r"^\$ tensortable (.*)\n([^$]*)", block, re.M):
                assert run(shlex.split(command)) == 0
                printed = capsys.readouterr().out
                flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                assert checker.check_output(shown, printed, flags), printed
        names["client"].close()


def test_the_first_tests_of_the_page_on_testing_pass(tmp_path):
    page = (ROOT / "docs" / "testing.md").read_text("utf-8")
    (tmp_path / "test_it.py").write_text(re.search(r"(?s)```py\n(.*?)```", page)[1])
    out = run_pytest(tmp_path).stdout
    assert "= 2 passed in" in out, out


def test_every_reason_is_explained():
    text = (ROOT / "docs" / "errors.md").read_text("utf-8")
    assert set(re.findall(r"^\| `([A-Z_]+)` \|", text, re.MULTILINE)) == set(Reason)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for path, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")
        ):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors_in(target), f"{page.name}: {path}#{anchor}"


def test_the_index_lists_every_page():
    index = (ROOT / "docs" / "README.md").read_text("utf-8")
    pages = {page.name for page in (ROOT / "docs").glob("*.md")} - {"README.md"}
    assert {name for name in pages if f"({name})" not in index} == set()
