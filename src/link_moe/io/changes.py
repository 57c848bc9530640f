"""Links, non-links and features that join a run's graph, and links that leave it."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from link_moe.errors import LinkMoeError
from link_moe.graph import Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.io.cells import as_text
from link_moe.io.dataset import read_further_links
from link_moe.io.features import NodeFeatures, SidedSource
from link_moe.io.id_pairs import IdPairs
from link_moe.io.new_graph import Template
from link_moe.io.readers import read_pairs
from link_moe.io.triple_folder import scorable
from link_moe.tasks.dataset import ReadOptions

log = logging.getLogger(__name__)

_MOST_SPANS_LATER = 10_000


@dataclass(frozen=True)
class Changes:
    """`features` has a table for the sources and one for the targets. With `--features` they are the same."""

    is_typed: bool
    links: IdPairs | None = None
    remove: IdPairs | None = None
    features: list[NodeFeatures | None] | None = None
    widths: tuple[int, int] | None = None  # of each side's columns, if they have their own

    @classmethod
    def read(
        cls, template: Template, nodes: NodeIds, links: Any, remove: Any, features: Any, written: ReadOptions
    ) -> "Changes":
        if nodes.graph_column is not None:
            raise LinkMoeError(
                "a collection of graphs is not updated; give new ones to `score` or `recommend` with --graph"
            )
        if links is None and remove is None and features is None:
            raise LinkMoeError("give --links, --remove or --features")
        if features is not None and not template.graph.num_features:
            raise LinkMoeError("the run learned without features; leave out --features")
        like, rows, times = template.reading, None, template.graph.link_times
        if links is not None:
            weight = template.as_the_run(written).weight or written.weight
            rows = read_further_links(links, nodes, replace(written, weight=weight), like)
            _require_like_times(rows, times)
        gone = None if remove is None else read_pairs(remove, nodes, replace(written, time=None), like)
        source, found = template.features(features, written), cls(len(nodes.relations) > 0, rows, gone)
        if source is None:
            return found
        if isinstance(source, SidedSource):
            first, second = (each["width"] if each else 0 for each in (template.feature_encoder or {})["sides"])
            return replace(
                found, features=[each.read() if each else None for each in source.sides], widths=(first, second)
            )
        return replace(found, features=[source.read()] * 2)

    @classmethod
    def of_newcomer(cls, name: str, nodes: NodeIds, neighbours: Any) -> "Changes":
        """Its links run to its `neighbours`. On a two-sided graph it is a source, unless they are sources alone."""
        if len(nodes.relations) or nodes.graph_column is not None:
            raise LinkMoeError("`neighbours` is for a single graph without types; add the node's links instead")
        given = [neighbours] if isinstance(neighbours, str) or not isinstance(neighbours, Iterable) else neighbours
        others = np.array([*dict.fromkeys(map(as_text, given))], object)
        as_sources, as_targets = (nodes.find_in_column(others, end) >= 0 for end in (0, 1))
        is_target = as_sources.all() and not as_targets.all()
        if not len(others) or not (is_target or as_targets.all()):
            place = "in the graph" if nodes.side is None else "a target in the graph"
            fault = f"node {others[~as_targets][0]!r} is not {place}" if len(others) else "name at least one node"
            raise LinkMoeError(f"`neighbours`: {fault}")
        ends = ([name] * len(others), others)[:: -1 if is_target else 1]
        return cls(False, IdPairs.of("neighbours", ends[0], ends[1], np.arange(len(others))))

    def ids_at(self, end: int, nodes: NodeIds) -> list[str]:
        """Of the sources (0) or the targets. One table for both sides of a two-sided graph brings no node."""
        table = self.features[end] if self.features and (nodes.side is None or self.widths) else None
        return [*(() if self.links is None else self.links.names_at(end)), *(() if table is None else table.ids)]

    def removed_among(self, nodes: NodeIds) -> Pairs:
        return self._pairs(self.remove and self.remove.take(np.flatnonzero(scorable(self.remove, nodes))), nodes)

    def links_among(self, nodes: NodeIds) -> tuple[Pairs, np.ndarray | None, np.ndarray | None]:
        """With their weights and times."""
        rows = self.links if not self.links or self.links.is_link is None else self.links.take(self.links.is_link)
        return self._pairs(rows, nodes), rows.weights if rows else None, rows.times if rows else None

    def non_links_among(self, nodes: NodeIds) -> Pairs:
        return self._pairs(
            self.links.take(~self.links.is_link) if self.links and self.links.is_link is not None else None, nodes
        )

    def feature_rows(self, nodes: NodeIds) -> tuple[np.ndarray, sparse.csr_array | None]:
        """The nodes that get a row, and those rows."""
        places, blocks = [np.empty(0, np.int64)], []
        for end, table in enumerate((self.features or [])[: 1 if nodes.side is None else 2]):
            if table is not None:
                found = nodes.find_in_column(table.ids, end)
                rows = sparse.csr_array(table.rows.matrix)[found >= 0]
                if self.widths:
                    blank = sparse.csr_array((rows.shape[0], self.widths[1 - end]), dtype=np.float32)
                    rows = sparse.hstack([rows, blank][:: 1 - 2 * end], format="csr")
                places.append(found[found >= 0])
                blocks.append(rows)
        return np.concatenate(places), sparse.vstack(blocks, format="csr") if blocks else None

    def _pairs(self, rows: IdPairs | None, nodes: NodeIds) -> Pairs:
        return rows.indexed(nodes, "") if rows else Pairs.from_array(np.empty((0, 2 + self.is_typed), np.int64))


def _require_like_times(rows: IdPairs, earlier: np.ndarray | None) -> None:
    """Times are kept as numbers, so only their size can show that `20210101` is not of the run's kind."""
    if earlier is None:
        return
    if rows.times is None:
        log.info("%s: has no column of times, so its links count as the latest; --time names one", rows.origin)
        return
    first, span = earlier.min(), np.ptp(earlier)
    for row in np.flatnonzero((rows.times < first - span) | (rows.times > first + _MOST_SPANS_LATER * span))[:1]:
        raise LinkMoeError(f"{rows.place(row)}: the time is far from all of the run's; write it as those were written")
