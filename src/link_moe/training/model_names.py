"""The names under which a checkpoint and its `config.yaml` record a model, so that its class may move or be renamed."""

import sys
from functools import cache, lru_cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path

GROUP = "link_moe.experts"
MIXTURES = {
    "gate": "link_moe.gate.module.GateModule",
    "paper_gate": "link_moe.paper.gate.PaperGate",
    "end_to_end": "link_moe.paper.end_to_end.EndToEndModule",
}
# Earlier releases recorded these class names. The table describes their files, so it never follows a rename.
_FORMER_NAMES = {
    **{name: name.lower() for name in ("MLP", "MF", "Node2Vec", "GCN", "GAT", "SAGE", "GAE", "SEAL", "BUDDY", "PEG")},
    **{name: name.lower() for name in ("NeoGNN", "NCN", "NCNC", "NBFNet", "LPFormer", "GPS", "Ranker", "Katz")},
    **{name: name.lower() for name in ("RGCN", "CompGCN", "ComplEx", "NodePiece")},
    **{"CommonNeighbours": "cn", "AdamicAdar": "aa", "ResourceAllocation": "ra", "ShortestPath": "sp"},
    **{"PersonalisedPageRank": "ppr", "GateModule": "gate", "PaperGate": "paper_gate", "EndToEndModule": "end_to_end"},
}


def installed_experts() -> EntryPoints:
    """Reading every package's entry points takes long, so that waits for a change to the folders that hold them."""
    folders = (Path(each) for each in sys.path if each)
    return _entry_points(tuple((folder, folder.stat().st_mtime_ns) for folder in folders if folder.exists()))


@lru_cache(1)
def _entry_points(folders: tuple[tuple[Path, int], ...]) -> EntryPoints:
    return entry_points(group=GROUP)


@cache
def registered_name(model_class: type) -> str | None:
    """What `--model` calls the class, unless it is in no registry."""
    paths = {entry.name: f"{entry.module}.{entry.attr}" for entry in installed_experts()} | MIXTURES
    own = class_path(vars(model_class).get("_scoring_class", model_class))
    return min((name for name, path in paths.items() if path == own), default=None)


def class_path(model_class: type) -> str:
    return f"{model_class.__module__}.{model_class.__qualname__}"


def current_name(stored: str) -> str:
    """Of a model that a checkpoint records by any name, or a configuration by an import path within link-moe."""
    return _FORMER_NAMES.get(stored.rpartition(".")[2] if stored.startswith("link_moe.") else stored, stored)


def stored_name(model_class: type) -> str:
    return registered_name(model_class) or model_class.__name__
