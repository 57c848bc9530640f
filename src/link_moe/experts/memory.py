"""Whether an expert fits in memory, told from sizes alone."""

import math
import os
from typing import Protocol

import psutil
import torch

from link_moe.errors import LinkMoeError
from link_moe.experts.cgroups import cgroup_memory_limit
from link_moe.graph import Graph

_VARIABLE = "LINK_MOE_MEMORY_GB"
_GB = 10**9


class Estimating(Protocol):
    def peak_memory(self, graph: Graph) -> float: ...


def too_large(expert: Estimating, graph: Graph, device: torch.device | str = "cpu") -> str | None:
    """Why an expert, which need not be built, cannot fit the graph on the device, or None if it can."""
    needed, limit = expert.peak_memory(graph), memory_limit(device)
    if needed <= limit:
        return None
    if os.environ.get(_VARIABLE):
        return f"would need about {_in_gb(needed)}, and ${_VARIABLE} allows {_in_gb(limit)}"
    host = "this container or job" if limit == cgroup_memory_limit() else "this machine"
    holder = "the GPU" if torch.device(device).type == "cuda" else host
    return f"would need about {_in_gb(needed)}, and {holder} has {_in_gb(limit)}; ${_VARIABLE} sets another limit"


def memory_limit(device: torch.device | str) -> float:
    """All the memory in bytes, not what is free now, so that a resumed run makes the same choices."""
    if text := os.environ.get(_VARIABLE):
        try:
            limit = float(text)
        except ValueError:
            limit = math.nan
        if not limit > 0:
            raise LinkMoeError(f"${_VARIABLE} must be a positive number, not {text!r}")
        return limit * _GB
    if torch.device(device).type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return min(psutil.virtual_memory().total, cgroup_memory_limit())


def _in_gb(size: float) -> str:
    return f"{size / _GB:,.0f} GB" if size >= 10 * _GB else f"{size / _GB:.2g} GB"
