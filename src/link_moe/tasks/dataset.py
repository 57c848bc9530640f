"""What the input says: its links, nodes and features, with nothing merged or split."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from link_moe.graph.features import Features
from link_moe.graph.nodes import NodeIds


@dataclass(frozen=True)
class Dataset:
    """`links` has `source` and `target` as indices of `nodes`, which know their sides.

    Where the input has them, it also has `relation` as an index, `time`, and `label`, which is False for a non-link.
    """

    origin: str
    links: pd.DataFrame
    nodes: NodeIds
    directed: bool = False
    features: Features | None = None
    feature_recipe: dict[str, Any] | None = None  # how a table became the features
    end_names: tuple[str, str] = ("", "")  # of the columns that the sources and the targets came from
