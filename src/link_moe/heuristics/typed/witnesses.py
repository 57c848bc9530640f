"""The path in the graph that speaks most for a triple."""

from collections import defaultdict

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.heuristics.typed.paths import both_directions
from link_moe.heuristics.typed.rules import rules_of

Path = list[tuple[int, int]]  # for each step after the head, its relation (r + R if backwards) and where it arrives
_TRIPLES_AT_ONCE = 1024


def best_paths(graph: Graph, triples: Pairs) -> tuple[list[Path], np.ndarray]:
    """For each triple, a path of the kind whose rule is the most confident, or no steps, and that confidence."""
    rules, neighbours = rules_of(graph), defaultdict(list)
    for start, end, relation in zip(*(each.tolist() for each in both_directions(graph)), strict=True):
        neighbours[start, relation].append(end)
    by_relation, paths, confidences = rules.confidence.T.tocsr(), [], [np.empty(0)]
    for some in triples.chunks(_TRIPLES_AT_ONCE):
        rows = rules.paths.rows(some)
        found = rules.paths.table[rows].sign() * by_relation[some.array()[:, 2]]
        confidences.append(found.max(axis=1).toarray().ravel() * (rows >= 0))
        for (head, tail, _), kind, confidence in zip(some.array(), found.argmax(axis=1), confidences[-1], strict=True):
            relations = rules.paths.relations_of(kind)
            paths.append(_walked(neighbours, [head], relations, tail) if confidence else [])
    return paths, np.concatenate(confidences)


def _walked(neighbours: dict[tuple[int, int], list[int]], visited: list[int], relations: list[int], tail: int) -> Path:
    ways_on = neighbours[visited[-1], relations[0]]
    if len(relations) == 1:
        return [(relations[0], tail)] if tail in ways_on else []
    for node in ways_on:
        if (
            node != tail
            and node not in visited
            and (rest := _walked(neighbours, [*visited, node], relations[1:], tail))
        ):
            return [(relations[0], node), *rest]
    return []
