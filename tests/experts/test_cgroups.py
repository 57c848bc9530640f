"""The memory limit of a container or a job, from copies of the files that Linux shows."""

from types import SimpleNamespace

import psutil
import pytest

from link_moe.experts import memory
from link_moe.experts.memory import memory_limit, too_large

V1, V2 = "- cgroup cgroup rw,memory", "shared:9 - cgroup2 cgroup2 rw,nsdelegate"
NO_V1_LIMIT = 9223372036854771712


@pytest.fixture
def system(tmp_path, monkeypatch):
    monkeypatch.delenv("LINK_MOE_MEMORY_GB", raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=24e9))
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(memory, "cgroup_memory_limit", memory.cgroup_memory_limit.__wrapped__)

    def make(groups, mounted, kind, limits):
        (tmp_path / "cgroup").write_text(f"9:cpu,cpuacct:/other\n{groups}\n")
        mounts = ["1 0 8:1 / / rw - ext4 /dev/sda rw", f"2 1 0:3 {mounted} {tmp_path}/mount rw {kind}"]
        (tmp_path / "mountinfo").write_text("\n".join(mounts))
        for group, limit in limits.items():
            (folder := tmp_path / "mount" / group).mkdir(parents=True, exist_ok=True)
            (folder / ("memory.max" if kind == V2 else "memory.limit_in_bytes")).write_text(f"{limit}\n")

    return make


@pytest.mark.parametrize(
    ("groups", "mounted", "kind", "limits", "expected"),
    [
        ("0::/", "/", V2, {"": 2 * 10**9}, 2e9),
        ("0::/slurm/job/step/task", "/", V2, {"slurm/job": 2 * 10**9, "slurm/job/step": "max", "other": 1}, 2e9),
        ("0::/a:b/c", "/", V2, {"a:b": 4 * 10**9, "a:b/c": 3 * 10**9}, 3e9),
        ("0::/user", "/", V2, {"user": "max"}, 24e9),
        ("0::/user", "/", V2, {"user": 10**12}, 24e9),
        ("4:memory:/docker/id\n0::/", "/docker/id", V1, {"": 2 * 10**9}, 2e9),
        ("4:memory:/slurm/job/step", "/", V1, {"slurm/job": 2 * 10**9, "slurm/job/step": NO_V1_LIMIT, "other": 1}, 2e9),
        ("4:memory:/user", "/", V1, {"": NO_V1_LIMIT, "user": NO_V1_LIMIT}, 24e9),
        ("4:memory:/user", "/docker/id", V1, {"": 1}, 24e9),
        ("0::/../outside", "/", V2, {"": 1}, 24e9),
    ],
)
def test_the_limit_is_the_least_of_the_machine_and_the_groups_around(system, groups, mounted, kind, limits, expected):
    system(groups, mounted, kind, limits)
    assert memory_limit("cpu") == expected


def test_a_system_without_groups_has_the_machines(system):
    assert memory_limit("cpu") == 24e9


def test_a_refusal_says_whose_limit_it_is_and_the_variable_still_decides(system, monkeypatch):
    system("0::/", "/", V2, {"": 2 * 10**9})
    expert = SimpleNamespace(peak_memory=lambda graph: 3e9)
    assert "this container or job has 2 GB" in too_large(expert, None)
    monkeypatch.setenv("LINK_MOE_MEMORY_GB", "4")
    assert too_large(expert, None) is None
