"""The links of a split as a reader found or cut them, before the sampled sets are added."""

from dataclasses import dataclass, replace

from link_moe.data.nodes import NodeIds
from link_moe.data.split import HeldOut, Split, assemble
from link_moe.graph import Graph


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

    def assembled(self, seed: int) -> Split:
        split = assemble(self.name, self.nodes, self.graph, self.valid, self.test, seed)
        return replace(split, serving_graph=self.serving_graph, negatives=self.negatives)
