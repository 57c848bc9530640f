"""Whether an expert fits in memory, told from sizes alone."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Protocol

import numpy as np
import psutil
import torch

from link_moe.errors import LinkMoeError
from link_moe.graph import Graph
from link_moe.training.batches import BATCHES_PER_EPOCH, links_per_epoch

_VARIABLE, _PROCESS = "LINK_MOE_MEMORY_GB", Path("/proc/self")
_GB, _LIBRARIES = 10**9, 800 * 10**6
_NODES_WITH_ALL_FOLDS = 60_000
# The weights, their gradient, Adam's two moments, and the best epoch's weights while better ones are copied.
_COPIES_OF_A_TABLE = 6
# A sparse matrix, on its way from SciPy to 64-bit indices. The backward pass adds its transpose.
_PER_ENTRY_IN_SCORING, _PER_ENTRY_IN_TRAINING = 10, 24


class Step(NamedTuple):
    """The sizes of a training step: the nodes that it encodes, their matrices' entries, and the pairs."""

    nodes: int
    entries: int
    pairs: int

    @classmethod
    def on_whole(cls, graph: Graph, batch_size: int | None) -> "Step":
        most = min(graph.num_links, links_per_epoch(graph))
        links = min(most, batch_size or math.ceil(most / BATCHES_PER_EPOCH))
        return cls(graph.num_nodes, 2 * graph.num_links + graph.num_nodes, 2 * links)


@dataclass(frozen=True)
class Footprint:
    """Counts of 4-byte values. With none given, the peak is what every expert needs: the libraries and the graph.

    Attributes:
        input_width: of its `NodeInput`, if it has one.
        table_width: what it learns for each node besides.
        per_node: activations and their gradients in a step, and likewise `per_pair`.
        per_node_in_scoring: activations, without gradients.
        passes_messages: whether it makes sparse matrices of the links, and `per_entry` what else a step holds of those.
        fixed: what does not shrink with a step: frozen or prepared work, and pieces of bounded size.
    """

    input_width: int = 0
    table_width: int = 0
    per_node: float = 0
    per_pair: float = 0
    per_node_in_scoring: float = 0
    passes_messages: bool = False
    per_entry: float = 0
    fixed: float = 0

    def peak(self, graph: Graph, step: Step) -> float:
        """In bytes."""
        nodes, entries = graph.num_nodes, 2 * graph.num_links + graph.num_nodes
        features, in_dropout = feature_values(graph)
        table = self.table_width + (0 if features else self.input_width)
        held = features + 8 * entries + _COPIES_OF_A_TABLE * table * nodes + self.fixed
        training = step.nodes * self.per_node + step.pairs * self.per_pair
        scoring = nodes * self.per_node_in_scoring
        if self.input_width:
            training += in_dropout * step.nodes / nodes
        if self.passes_messages:
            training += step.entries * (_PER_ENTRY_IN_TRAINING + self.per_entry)
            scoring += entries * (_PER_ENTRY_IN_SCORING + self.per_entry)
        return _LIBRARIES + 4 * (held + max(training, scoring))


def folds_at_once(num_nodes: int, folds: int) -> int:
    """How many a `FoldedExpert` keeps prepared. What each holds grows with the nodes."""
    return min(folds, max(1, folds * _NODES_WITH_ALL_FOLDS // num_nodes))


def feature_values(graph: Graph) -> tuple[int, int]:
    """What the features take, and what their dropout and product add."""
    if graph.features is None:
        return 0, 0
    matrix = graph.features.matrix
    if isinstance(matrix, np.ndarray):
        return matrix.size, 2 * matrix.size
    return 5 * matrix.nnz + graph.num_nodes, 12 * matrix.nnz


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


class Estimating(Protocol):
    def peak_memory(self, graph: Graph) -> float: ...


def too_large(expert: Estimating, graph: Graph, device: torch.device | str = "cpu") -> str | None:
    """Why an expert, which need not be built, cannot fit the graph on the device, or None if it can."""
    device = "cpu" if getattr(expert, "_lives_on_host", False) else device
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
