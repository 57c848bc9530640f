"""What a model needs to know of a graph before it makes its layers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """Limits on the work that grows with a graph.

    Set once from the training graph and saved with every model, so that scoring later, on a larger
    graph or with a release that has other limits, computes the features that the model learned from.

    Attributes:
        folds: how many the ranker describes, and `links_per_fold` how many links of each.
        rival_share: the ranker's links compete with at most this share of the non-links that there are for each link.
            On a dense graph the few best non-links are nearly all missing links, so to beat those teaches nothing.
        all_hubs_up_to: in a graph of at most so many nodes, the ranker's ridge regressions read every node.
        busiest_voter: two nodes do not count as alike for sharing a neighbour with more links than this.
        references: the size of the sample against which the ranker measures how crowded a node's features are.
        compact_views: whether the ranker keeps its vectors of each node in 16 bits.
        all_folds_up_to: with more nodes than this, an expert holds one prepared fold at a time.
        cell_size: how many nodes are compared with each other in the search for nearest_neighbours.
        most_listed: with more candidates than this, the lists are measured on a sample of the nodes.
    """

    katz_steps: int = 6
    ppr_tolerance: float = 1e-4
    folds: int = 20
    links_per_fold: int = 10_000
    links_per_epoch: int = 20_000
    rival_share: float | None = None
    all_hubs_up_to: int = 0
    busiest_voter: int | None = None
    references: int = 2000
    compact_views: bool = False
    all_folds_up_to: int | None = None
    cell_size: int = 4096
    most_listed: int | None = None

    @classmethod
    def for_links(cls, num_links: int) -> "Budget":
        if num_links <= 50_000:
            return cls()
        if num_links <= 100_000:
            return cls(folds=5)
        if num_links <= 500_000:
            return cls(katz_steps=4, folds=5, links_per_epoch=max(20_000, num_links // 10))
        return cls(
            katz_steps=4,
            folds=3,
            links_per_fold=50_000,
            links_per_epoch=num_links // 10,
            rival_share=0.1,
            all_hubs_up_to=6000,
            busiest_voter=6000,
            references=500,
            compact_views=True,
            all_folds_up_to=50_000,
            cell_size=1024,
            most_listed=250_000,
        )


@dataclass(frozen=True)
class GraphShape:
    """Counts of nodes, feature columns, relations and links (0 where there are none), and the graph's kind."""

    num_nodes: int
    num_features: int = 0
    num_relations: int = 0
    directed: bool = False
    timed: bool = False
    num_links: int = 0

    @property
    def budget(self) -> Budget:
        return Budget.for_links(self.num_links)
