"""The links of a split as a reader found or cut them, before the sampled sets are added."""

from dataclasses import dataclass, replace

from link_moe.data.nodes import NodeIds
from link_moe.data.official import Official
from link_moe.data.pair_set import PairSet, Role
from link_moe.data.split import HeldOut, Split, assemble
from link_moe.graph import Graph, Pairs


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

    def assembled(self, seed: int) -> Split:
        split = assemble(self.name, self.nodes, self.graph, self.valid, self.test, seed)
        if self.left_out is not None and len(self.left_out):
            split.sets["left_out"] = PairSet.of("left_out", self.graph, {Role.POSITIVE: self.left_out})
        passed_on = ("serving_graph", "negatives", "official", "repeat_floor")
        return replace(split, **{name: getattr(self, name) for name in passed_on})
