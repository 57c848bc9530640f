"""OGB's link datasets, and the protocol that each is measured by."""

from dataclasses import dataclass

OGB_NEGATIVES = "ogb (published)"


@dataclass(frozen=True)
class Official:
    """The facts are those of `linkproppred/master.csv` in the ogb package, and of OGB's leaderboard rules.

    Attributes:
        split: the name of its folder under `split/`.
        arrays: what `train.pt` holds.
        metric: its name in `metrics.json`.
        uses_validation: whether validation links may train a model, and join the graph at test time.
        external_features: whether the user's features took the place of the dataset's.
    """

    name: str
    split: str
    arrays: tuple[str, ...]
    metric: str
    uses_validation: bool = False
    external_features: bool = False


OGB = (
    Official("ogbl-ddi", "target", ("edge",), "hits@20"),
    Official("ogbl-collab", "time", ("edge", "weight", "year"), "hits@50", uses_validation=True),
    Official("ogbl-ppa", "throughput", ("edge",), "hits@100"),
    Official("ogbl-citation2", "time", ("source_node", "target_node"), "mrr"),
)
