"""The verdict that the report leads with."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

FEWEST_LINKS = 30  # below this, resampling the links gives too narrow an interval

_HEADLINES = {
    "better": "The mixture finds missing links better than the best simple heuristic.",
    "unclear": "The mixture is not clearly better than the best simple heuristic.",
    "worse": "The mixture does worse than the best simple heuristic.",
    "untold": "There are too few held-out links to say whether the mixture beats a simple heuristic.",
}


@dataclass(frozen=True)
class Answer:
    """Rows of the comparison. The rivals are chosen on the validation links.

    Attributes:
        expert: the best one that is no heuristic, if there is any.
        ahead: the best of any other models that score above the mixture and both rivals.
    """

    mixture: Any
    heuristic: Any
    expert: Any
    ahead: Any
    links: int

    @classmethod
    def of(cls, comparison: pd.DataFrame, links: int) -> "Answer":
        ranked = list(comparison.sort_values("valid_expected_mrr", ascending=False, kind="stable").itertuples())
        best = {row.kind: row for row in reversed(ranked)}
        top = max([*best.values(), *ranked], key=lambda row: row.expected_mrr)
        ahead = None if top is best[top.kind] else top
        return cls(best["mixture"], best["heuristic"], best.get("expert"), ahead, links)

    @property
    def headline(self) -> str:
        return _HEADLINES[self.verdict(self.heuristic)]

    def verdict(self, rival: Any) -> str:
        if self.links < FEWEST_LINKS:
            return "untold"
        return "better" if rival.lead_low > 0 else "worse" if rival.lead_high < 0 else "unclear"
