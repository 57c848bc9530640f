"""The verdict that the report leads with."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

FEWEST_LINKS = 30  # below this, resampling the links gives too narrow an interval

_HEADLINES = {
    "better": "The mixture finds missing links better than the best simple heuristic",
    "unclear": "The mixture is not clearly better than the best simple heuristic",
    "level": "The mixture does not beat the best simple heuristic",
    "worse": "The mixture does worse than the best simple heuristic",
    "untold": "There are too few held-out links to say whether the mixture beats a simple heuristic",
}
_BESIDE_ITS_EXPERT = {
    ("better", "better"): ", and better than its best expert",
    ("better", "unclear"): ", but not clearly better than its best expert",
    ("better", "level"): ", but no better than its best expert",
    ("better", "worse"): ", but worse than its best expert",
    **{(verdict, "worse"): ", and is worse than its best expert" for verdict in ("unclear", "level", "worse")},
}


@dataclass(frozen=True)
class Answer:
    """Rows of the comparison. The rivals are chosen on the validation links.

    Attributes:
        expert: the best one, unless it is the only one.
        ahead: the best of any other models that score above the mixture and both rivals.
    """

    mixture: Any
    heuristic: Any
    expert: Any
    ahead: Any
    links: int

    @classmethod
    def of(cls, comparison: pd.DataFrame, experts: list[str], links: int) -> "Answer":
        ranked = list(comparison.sort_values("valid_expected_mrr", ascending=False, kind="stable").itertuples())
        mixture, heuristic = (next(row for row in ranked if row.kind == kind) for kind in ("mixture", "heuristic"))
        expert = next(row for row in ranked if row.model in experts)
        top = max(ranked, key=lambda row: row.expected_mrr)
        is_ahead = top.expected_mrr > max(row.expected_mrr for row in (mixture, heuristic, expert))
        return cls(mixture, heuristic, expert if len(experts) > 1 else None, top if is_ahead else None, links)

    @property
    def headline(self) -> str:
        verdicts = self.verdict(self.heuristic), self.verdict(self.expert) if self.expert else ""
        return f"{_HEADLINES[verdicts[0]]}{_BESIDE_ITS_EXPERT.get(verdicts, '')}."

    def verdict(self, rival: Any) -> str:
        if self.links < FEWEST_LINKS:
            return "untold"
        if rival.lead > 0:
            return "better" if rival.lead_low > 0 else "unclear"
        return "worse" if rival.lead_high < 0 else "level"
