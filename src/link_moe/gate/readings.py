"""What a gate may read about a pair: everything, or one of the paper's ablations."""

from typing import Literal, NamedTuple

from link_moe.heuristics.scores import COLUMNS
from link_moe.heuristics.typed.scores import TYPED_COLUMNS

ReadingName = Literal["all", "features", "structure", "local", "global", "traditional", "with_logits"]


class Reading(NamedTuple):
    heuristics: tuple[str, ...]
    features: Literal["products", "sums"] | None = None
    logits: bool = False


_LOCAL, _GLOBAL = ("cn", "aa", "ra"), ("sp", "katz", "ppr")
STRUCTURE = (*_LOCAL, *_GLOBAL, "low_degree", "high_degree")
EVERY_COLUMN = tuple(dict.fromkeys(COLUMNS + TYPED_COLUMNS))

READINGS: dict[str, Reading] = {
    "all": Reading(EVERY_COLUMN, "products"),
    "features": Reading(("cosine",), "products"),
    "structure": Reading(TYPED_COLUMNS),
    "local": Reading(_LOCAL),
    "global": Reading(_GLOBAL),
    "traditional": Reading((), "sums"),
    "with_logits": Reading(EVERY_COLUMN, "products", logits=True),
}
