"""Pair features and heuristics from the events before a pair's time."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.heuristics.blocks import Describe, Description, RankerBlock
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.kernels.events import OF_END, OF_PAIR, histories

_NAMES = (*OF_PAIR, *(f"{end}_{name}" for end in ("source", "target") for name in OF_END))
_NEVER = 1e7  # as an age or a rank


class History(RankerBlock):
    """For events that repeat. It reads only those before the pair's time, and an age is a number of events."""

    name = "history"
    version = 1
    about_pair: ClassVar = {
        "sent received sent_age received_age": "The events from source to target and back, and the latest's age.",
        "sent_lately received_lately": "The same events, each worth less the more the source has had since.",
        "sent_rank any_rank": "The target's place among the source's latest targets, and among all its partners.",
        "shared shared_resource shared_lately shared_in_step": "Its 40 latest partners that lately met the target.",
        **{
            " ".join(
                f"{end}_{name}" for name in OF_END
            ): f"The {end}'s events: all, their ages, and those in three windows."
            for end in ("source", "target")
        },
    }

    def describer(self, graph: Graph, fitted: Any = None) -> Describe:
        def describe(pairs: Pairs) -> Description:
            return Description([_scaled(*each) for each in zip(_NAMES, histories(graph, pairs).T, strict=True)])

        return describe


def _scaled(name: str, values: np.ndarray) -> np.ndarray:
    if name.endswith(("age", "rank")):
        return np.log(np.where(values > 0, values, _NEVER))
    return np.log(values + 1e-4) if name.endswith(("lately", "resource", "step")) else np.log1p(values)


class EventHeuristics(LinkHeuristics):
    """The block that the gate reads on events.

    `edgebank` is whether the source has ever addressed the target (Poursafaei et al. 2022, arXiv:2207.10128).
    `recent_popularity` counts the target's part in the last 2,000 events, and `last_partners` puts the source's
    earlier targets first, newest first.
    """

    name = "event_heuristics"
    version = 1
    reported = ("edgebank", "recent_popularity", "last_partners")
    columns = (*reported, "cn", "low_degree", "high_degree")

    def prepare(self, graph: Graph) -> Callable[[Pairs], np.ndarray]:
        def table(pairs: Pairs) -> np.ndarray:
            found = dict(zip(_NAMES, histories(graph, pairs).T, strict=True))
            counts = (np.log1p(found[name]) for name in ("shared", "source_events", "target_events"))
            popularity = np.log1p(found["target_in_2000"] + found["target_in_20000"] / 20_001)
            return np.column_stack(
                [found["sent"] > 0, popularity, -_scaled("rank", found["sent_rank"]), *counts]
            ).astype(np.float64)

        return table

    def column(self, name: str, graph: Graph, pairs: Pairs) -> np.ndarray:
        return self.prepare(graph)(pairs)[:, self.columns.index(name)]
