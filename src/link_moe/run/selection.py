"""Which of its experts a run trains: those that its time allows and, of the costly ones, those that promise a gain."""

import logging
import math
from collections.abc import Collection, Mapping

import numpy as np
import torch

from link_moe.experts.model import LinkModel
from link_moe.graph import Graph
from link_moe.tasks.metrics import link_merits
from link_moe.tasks.ranking import RankingSet

log = logging.getLogger(__name__)

# Without a budget: the time for the other experts, as a share of that for those which always train, and its limit.
_SPARE, _MOST_SPARE_SECONDS = 0.4, 150
_GPU_SPEED = 20  # over two cores, in training an optional expert; assumed, and not measured
_NEAR_ENOUGH, _NEAR_ENOUGH_IN_BUDGET = 0.97, 0.5


class Selection:
    """Times are estimated from the graph's sizes and never measured, so that a run's choice is repeatable.

    Attributes:
        order: the experts to consider, with those that need no trainer first and the `optional` ones last.
        skipped: for each that is left out, why.
    """

    def __init__(
        self,
        experts: Mapping[str, LinkModel],
        graph: Graph,
        minutes: float | None,
        is_default: bool,
        optional: Collection[str],
        asked: Collection[str],
        trained: Collection[str],
        accelerator: str = "cpu",
    ) -> None:
        """The `experts` stand in the order of their claim to the time, but those that the user `asked` for come first.

        Those already `trained` need none.
        """
        self._experts, self.optional, self._has_budget = experts, optional, minutes is not None
        self._seconds = {name: 0 if name in trained else each.seconds_needed(graph) for name, each in experts.items()}
        if accelerator != "cpu":
            self._seconds |= {name: self._seconds[name] / _GPU_SPEED for name in optional}
        self.skipped: dict[str, str] = {}
        self._merits: dict[str, float] = {}
        claims = sorted((name for name in experts if name not in optional), key=lambda name: name not in asked)
        if minutes is None:
            always = [name for name in claims if experts[name].needs_trainer or name in asked or not is_default]
            spare = min(_SPARE * sum(self._seconds[name] for name in always), _MOST_SPARE_SECONDS)
            self._left = spare if always else math.inf
        else:
            always, self._left = [], 60 * minutes
        quickest = min(claims, key=self._seconds.__getitem__, default=None)
        chosen = [name for name in claims if name in always or self._affords(name, name == quickest)]
        self.order = [*sorted(chosen, key=lambda name: experts[name].needs_trainer), *optional]

    def admits(self, name: str, valid: RankingSet, scores: Mapping[str, np.ndarray]) -> bool:
        """`scores` are for `valid`: of the experts so far, and of the gate's heuristics."""
        if name not in self.optional:
            return True
        self._merits |= {
            each: float(link_merits(valid, torch.tensor(scores[each])).mean()) for each in scores.keys() - self._merits
        }
        merits = self._merits
        known = [each for each in self._experts[name].stand_ins if each in merits]
        share = max((merits[each] for each in known), default=0) / max(merits.values())
        if share < (_NEAR_ENOUGH_IN_BUDGET if self._has_budget else _NEAR_ENOUGH):
            found = f"its cheap stand-ins ({', '.join(known)}) reach {share:.0%} of the best validation MRR"
            return self._skip(name, found if known else "nothing on validation speaks for it")
        return self._affords(name)

    def _affords(self, name: str, anyway: bool = False) -> bool:
        if (seconds := self._seconds[name]) > max(self._left, 0) and not anyway:
            return self._skip(name, f"it needs about {seconds:,.0f} s, and a larger --budget would allow that")
        self._left -= seconds
        return True

    def _skip(self, name: str, reason: str) -> bool:
        log.info("skipping %s: %s", name, reason)
        self.skipped[name] = reason
        return False
