"""The memory that Linux's control groups allow this process: a container's, a SLURM job's or a systemd unit's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


@cache  # an expert asks in every step whether to sample
def cgroup_memory_limit() -> float:
    """In bytes, and infinite if there is none. A group is also held to the limits of those around it."""
    return min((int(text) for file in _limit_files() for text in _lines(file) if text.isdigit()), default=math.inf)


def _limit_files() -> Iterator[Path]:
    groups = {}  # by controller, of which version 2 names none
    for line in _lines(_PROCESS / "cgroup"):
        _, controllers, path = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    for line in _lines(_PROCESS / "mountinfo"):
        fields = line.split(" ")
        (root, folder), (kind, _, options) = fields[3:5], fields[-3:]
        if kind == "cgroup2":
            group, name = groups.get(""), "memory.max"
        elif kind == "cgroup" and "memory" in options.split(","):
            group, name = groups.get("memory"), "memory.limit_in_bytes"
        else:
            continue
        if group and group.is_relative_to(root) and ".." not in group.parts:  # a container mounts only its own part
            inner = group.relative_to(root)
            yield from (Path(folder, each, name) for each in (inner, *inner.parents))


def _lines(file: Path) -> list[str]:
    with suppress(OSError):  # another system, or a group that does not control memory
        return [os.fsdecode(line) for line in file.read_bytes().splitlines()]
    return []
