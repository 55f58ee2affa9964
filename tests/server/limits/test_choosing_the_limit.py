"""Where the memory limit comes from: a size that was given, or the control group."""

import pytest

import tensortable as tt
from tensortable_core.limits import GIB, MIB, parse_bytes
from tensortable_server import Server, memory


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4096", 4096),
        ("12 B", 12),
        ("8GiB", 8 * GIB),
        ("8Gi", 8 * GIB),
        ("8g", 8 * GIB),
        (" 1.5 GB ", 1_500_000_000),
        ("0.5mib", MIB // 2),
        *[(bad, None) for bad in ("", "GiB", "-1", "1e9", "8 gigs", "1.", "9" * 5000)],
    ],
    ids=lambda value: repr(value)[:12],
)
def test_sizes_are_binary_unless_spelled_as_decimal(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize("limit", [0, -1, True, 8, 1e9, "lots", "512KiB"])
def test_a_limit_must_be_a_whole_size_of_a_mebibyte_or_more(limit):
    with pytest.raises(tt.InvalidArgumentError, match="memory limit"):
        Server(memory_limit=limit)


@pytest.mark.parametrize(
    ("membership", "files", "found"),
    [
        ("0::/a/b\n", {"a/b/memory.max": "max\n", "a/memory.max": "700\n"}, [700]),
        ("0::/\n", {"memory.max": "500\n"}, [500]),
        ("0::/seen/from/the/host\n", {"memory.max": "500\n"}, [500]),
        (
            "5:cpu:/c\n4:blkio,memory:/a\n0::/\n",
            {"memory/a/memory.limit_in_bytes": "300\n", "memory/c/memory.limit_in_bytes": "1\n"},
            [300],
        ),
        ("0::/a:b\n", {}, []),
        (None, {"memory.max": "500\n"}, []),
    ],
    ids=["v2 parent", "v2 root", "v2 in a container", "v1", "no files", "no control groups"],
)
def test_the_limits_of_a_control_group_and_its_parents_are_found(
    tmp_path, membership, files, found
):
    for name, text in (files | ({"cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(memory.cgroup_limits(tmp_path / "cgroup", tmp_path)) == found


@pytest.mark.parametrize(("group", "limit"), [(512 * MIB, 192 * MIB), (128 * MIB, 16 * MIB)])
def test_the_default_is_a_share_of_the_tightest_control_group(monkeypatch, group, limit):
    monkeypatch.setattr(memory, "cgroup_limits", lambda *_: [2**63, group])
    with Server() as server:
        assert server.memory_limit == limit
