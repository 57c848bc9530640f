"""The links of a split as a reader found or cut them, before the sampled sets are added."""

from dataclasses import dataclass, replace
from typing import Any

from link_moe.data.official import Official
from link_moe.data.split import LEFT_OUT, NON_LINKS, HeldOut, Split, assemble
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds


@dataclass(frozen=True)
class Parts:
    """The attributes are those of `Split`."""

    name: str
    nodes: NodeIds
    graph: Graph
    valid: HeldOut
    test: HeldOut | None
    serving_graph: Graph
    negatives: str = "random"
    left_out: Pairs | None = None  # known links that are in no part
    official: Official | None = None
    repeat_floor: float | None = None
    non_links: Pairs | None = None
    feature_recipe: dict[str, Any] | None = None

    def assembled(self, seed: int) -> Split:
        split = assemble(self.name, self.nodes, self.graph, self.valid, self.test, seed)
        passed_on = ("serving_graph", "negatives", "official", "repeat_floor", "feature_recipe")
        split = replace(split, **{name: getattr(self, name) for name in passed_on})
        return split.knowing(LEFT_OUT, self.left_out).knowing(NON_LINKS, self.non_links)
