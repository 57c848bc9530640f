"""The reasons for a recommended link, as columns of a table."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.distance import distances
from link_moe.graph.kernels.neighbours import neighbour_counts
from link_moe.graph.kernels.rows import row_dots, unit_rows
from link_moe.graph.kernels.witnesses import witnesses
from link_moe.graph.nodes import NodeIds
from link_moe.heuristics.typed.witnesses import Path, best_paths

_MOST_NAMES, _MOST_EXPERTS, _LEAST_WEIGHT = 5, 3, 0.1


def carrying_experts(names: Sequence[str], weights: np.ndarray) -> list[str]:
    """For each row of the gate's weights, the heaviest: `ranker 0.82; buddy 0.18`."""
    order = np.argsort(-weights, axis=1, kind="stable")[:, :_MOST_EXPERTS]
    return [
        "; ".join(f"{names[each]} {row[each]:.2f}" for each in best if row[each] >= _LEAST_WEIGHT or each == best[0])
        for row, best in zip(weights.tolist(), order.tolist(), strict=True)
    ]


def checkable_evidence(graph: Graph, nodes: NodeIds, pairs: Pairs) -> dict[str, Any]:
    """Neighbours, paths and distances ignore the links' direction. A triple gets the path of its best rule."""
    if graph.num_relations:
        paths, confidence = best_paths(graph, pairs)
        spelled = [_spelled(nodes, head, path) for head, path in zip(pairs.source.tolist(), paths, strict=True)]
        return {"path": spelled, "path_confidence": confidence.round(3)}
    (shared, inner), hops = witnesses(graph, pairs, _MOST_NAMES), distances(graph, pairs)
    columns = {
        "distance": pd.array(np.where(np.isfinite(hops), hops, np.nan), dtype="Int64"),
        "num_shared_neighbours": neighbour_counts(graph, pairs)[:, 0].astype(np.int64),
        "shared_neighbours": _named(nodes, shared),
        "path_through": _named(nodes, np.where(hops[:, None] == 3, inner, -1)),
    }
    if graph.directed:
        columns["reverse_is_link"] = graph.contains(pairs.flipped())
    if graph.features is not None:
        rows = unit_rows(graph.features.matrix)
        columns["feature_similarity"] = row_dots(rows, rows, pairs).round(3)
    return columns


def _spelled(nodes: NodeIds, head: int, path: Path) -> str:
    """`ann -[works_in]-> sales; bo -[heads]-> sales`."""
    count, links = len(nodes.relations), []
    for (_, start), (relation, end) in pairwise([(0, head), *path]):
        first, second = nodes.ids[[start, end] if relation < count else [end, start]]
        links.append(f"{first} -[{nodes.relations[relation % count]}]-> {second}")
    return _joined(links)


def _named(nodes: NodeIds, rows: np.ndarray) -> list[str]:
    return [_joined(nodes.ids[node] for node in row if node >= 0) for row in rows.tolist()]


def _joined(names: Iterable[str]) -> str:
    """A name that holds a semicolon or a quote is quoted as in CSV."""
    return "; ".join('"' + name.replace('"', '""') + '"' if ";" in name or '"' in name else name for name in names)
