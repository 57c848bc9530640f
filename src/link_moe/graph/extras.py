"""What the data say beside the links themselves."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from link_moe.digests import digest

_PAIRS = {
    "attributed": ["attributes"],
    "targets": [],
    "denied": ["denied_times"],
    "events": ["event_times", "event_weights"],
}


@dataclass(frozen=True, eq=False)
class Extras:
    """Pairs are node indices, [P, 2]. The field names are stored names.

    Attributes:
        part: in a collection of small graphs, the number of each node's graph, [N]. No link joins two graphs.
        attributed: the links that have `attributes`, [P, A].
        targets: links to predict that are no part of the structure.
        denied: known non-links, and in a timed graph their `denied_times`.
        events: every row of a timed graph, repeats too, in the order of their `event_times`.
        repeats: whether the next event is predicted, so that a pair which is linked may be so again.
        event_weights: what each event added to its link's weight, so that a link can be weighed as it was earlier.
    """

    part: np.ndarray | None = None
    attributed: np.ndarray | None = None
    attributes: np.ndarray | None = None
    targets: np.ndarray | None = None
    denied: np.ndarray | None = None
    denied_times: np.ndarray | None = None
    events: np.ndarray | None = None
    event_times: np.ndarray | None = None
    repeats: bool | None = None
    event_weights: np.ndarray | None = None

    @property
    def present(self) -> dict[str, Any]:
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) is not None}

    @property
    def digest(self) -> str:
        return digest(list(self.present), *self.present.values())

    def keeping(self, name: str, rows: np.ndarray) -> "Extras":
        """With only these rows of the pairs `name`, and of their values."""
        present = self.present
        return replace(self, **{each: present[each][rows] for each in (name, *_PAIRS[name]) if each in present})

    def renumbered(self, new: np.ndarray) -> "Extras":
        """Node i becomes `new[i]`, or leaves if that is -1. The nodes keep their order."""
        found = self
        for name in _PAIRS.keys() & self.present.keys():
            found = replace(found, **{name: (pairs := new[getattr(self, name)])}).keeping(
                name, (pairs >= 0).all(axis=1)
            )
        return (
            found if self.part is None else replace(found, part=np.unique(self.part[new >= 0], return_inverse=True)[1])
        )
