"""What a gate may read about a pair: everything, or one of the paper's ablations."""

from typing import Literal, NamedTuple

from link_moe.heuristics.scores import COLUMNS

ReadingName = Literal["all", "features", "structure", "local", "global", "traditional", "with_logits"]


class Reading(NamedTuple):
    heuristics: tuple[str, ...]
    features: Literal["products", "sums"] | None = None
    logits: bool = False


_LOCAL, _GLOBAL = ("cn", "aa", "ra"), ("sp", "katz", "ppr")
STRUCTURE = (*_LOCAL, *_GLOBAL, "low_degree", "high_degree")

READINGS: dict[str, Reading] = {
    "all": Reading(COLUMNS, "products"),
    "features": Reading(("cosine",), "products"),
    "structure": Reading(STRUCTURE),
    "local": Reading(_LOCAL),
    "global": Reading(_GLOBAL),
    "traditional": Reading((), "sums"),
    "with_logits": Reading(COLUMNS, "products", logits=True),
}
