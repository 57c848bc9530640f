"""What a model needs to know of a graph before it makes its layers."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Budget:
    """Limits on the work that grows with a graph.

    Set once from the training graph and saved with every model, so that scoring later, on a larger
    graph or with a release that has other limits, computes the features that the model learned from.
    """

    katz_steps: int = 6
    ppr_tolerance: float = 1e-4
    folds: int = 20
    links_per_fold: int = 10_000
    links_per_epoch: int = 20_000

    @classmethod
    def for_links(cls, num_links: int) -> "Budget":
        if num_links <= 50_000:
            return cls()
        if num_links <= 100_000:
            return cls(folds=5)
        if num_links <= 500_000:
            return cls(katz_steps=4, folds=5, links_per_epoch=max(20_000, num_links // 10))
        return cls(katz_steps=4, folds=3, links_per_epoch=num_links // 10)


@dataclass(frozen=True)
class GraphShape:
    """Counts of nodes, feature columns and relations (0 where there are none), the budget, and the graph's kind."""

    num_nodes: int
    num_features: int = 0
    num_relations: int = 0
    budget: Budget = field(default_factory=Budget)
    directed: bool = False
    timed: bool = False

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "GraphShape":
        return cls(**{**fields, "budget": Budget(**fields["budget"])})
