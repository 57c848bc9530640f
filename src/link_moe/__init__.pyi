from .api import Mixture, fit, load
from .errors import LinkMoeError
from .experts.base import Expert
from .experts.conformance import check_expert
from .gate.module import GateModule
from .graph import Graph, GraphShape, Pairs
from .paper.end_to_end import EndToEndModule
from .queries.runs import query
from .serving.explanation import Explanation
from .training.data_module import LinkDataModule

__all__ = [
    "EndToEndModule",
    "Expert",
    "Explanation",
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
