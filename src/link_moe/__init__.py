"""Predict the missing links of a graph with a gated mixture of link predictors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from link_moe.data.module import LinkDataModule
    from link_moe.errors import LinkMoeError
    from link_moe.experts.base import Expert
    from link_moe.experts.conformance import check_expert
    from link_moe.gate.module import GateModule
    from link_moe.graph import Graph, GraphShape, Pairs
    from link_moe.mixture.end_to_end import EndToEndModule
    from link_moe.mixture.fitting import fit
    from link_moe.mixture.mixture import Mixture, load
    from link_moe.queries.asking import query

__all__ = [
    "EndToEndModule",
    "Expert",
    "GateModule",
    "Graph",
    "GraphShape",
    "LinkDataModule",
    "LinkMoeError",
    "Mixture",
    "Pairs",
    "check_expert",
    "fit",
    "load",
    "query",
]

# Imported on first use: torch and Lightning take seconds, and `link-moe --help` needs neither.
_HOMES = {
    "EndToEndModule": "mixture.end_to_end",
    "Expert": "experts.base",
    "GateModule": "gate.module",
    "Graph": "graph",
    "GraphShape": "graph",
    "LinkDataModule": "data.module",
    "LinkMoeError": "errors",
    "Mixture": "mixture.mixture",
    "Pairs": "graph",
    "check_expert": "experts.conformance",
    "fit": "mixture.fitting",
    "load": "mixture.mixture",
    "query": "queries.asking",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'link_moe' has no attribute {name!r}")
    return getattr(import_module(f"link_moe.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
