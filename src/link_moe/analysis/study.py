"""What every analysis starts from: held-out pairs, and each model's scores for them."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import torch

from link_moe.data.pair_set import PairSet, Role
from link_moe.errors import LinkMoeError
from link_moe.metrics import link_hits, link_merits

MIXTURE, COSINE = "mixture", "cosine"
_SMALL_K, _LARGE_K, _MANY_NEGATIVES = 3, 20, 10_000  # the paper's K for its small graphs, and for OGB's


@dataclass(frozen=True)
class Study:
    """P pairs, of which L are links.

    Attributes:
        experts: the M experts that the gate weighs. A heuristic may be one.
        heuristics: the columns that rank links alone.
        scores: of the mixture, each expert and each heuristic, [P].
        columns: what the gate reads, on its logarithmic scales, [P]. Without features there is no `cosine`.
        weights: the gate's, [L, M].
        mixed: the saved gate's scores [P] when it may use only the given experts.
    """

    pair_set: PairSet
    experts: list[str]
    heuristics: list[str]
    scores: dict[str, np.ndarray]
    columns: dict[str, np.ndarray]
    weights: np.ndarray
    mixed: Callable[[list[str]], np.ndarray]

    def kind(self, model: str) -> str:
        return MIXTURE if model == MIXTURE else "heuristic" if model in self.heuristics else "expert"

    def chosen_k(self, k: int | None) -> int:
        negatives = self.pair_set.own_negatives or len(self.pair_set.rows(Role.NEGATIVE))
        if k is None:
            many = negatives >= _MANY_NEGATIVES and self.pair_set.pairs.relation is None
            return _LARGE_K if many else max(min(_SMALL_K, negatives), 1)
        if not (isinstance(k, Integral) and 0 < k <= negatives):
            raise LinkMoeError(f"k must be a whole number from 1 to the {negatives:,} negatives, not {k!r}")
        return int(k)

    def hits(self, scores: np.ndarray, k: int) -> np.ndarray:
        """Whether each link is right at Hits@K, [L, D]. D is 2 for typed links, which are ranked from both ends."""
        return link_hits(self.pair_set, torch.tensor(scores), k).numpy().astype(bool)

    def merits(self, scores: np.ndarray) -> np.ndarray:
        """Each link's term of the expected MRR."""
        return self.with_missed(link_merits(self.pair_set, torch.tensor(scores)).numpy())

    def with_missed(self, per_link: np.ndarray) -> np.ndarray:
        """One value a link, and a zero for each link that no model could score, as in `metrics.json`."""
        return np.pad(per_link.mean(axis=1), (0, self.pair_set.missed))
