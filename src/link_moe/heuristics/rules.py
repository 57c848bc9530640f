"""Rules of the form "where this kind of path joins two entities, that relation does", and how often each holds."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import remembered
from link_moe.heuristics.paths import LONGEST, Paths, both_directions
from link_moe.kernels.compiling import in_parallel, kernel

_UNSEEN = 3.0  # pairs that a rule is assumed to fail on, so that one of little support is trusted less
_PER_LENGTH, _OVERALL = 6, 8
Arrays = tuple[np.ndarray, ...]
RULE_WIDTH = _OVERALL + LONGEST * _PER_LENGTH


class Counts(NamedTuple):
    """Integer tables, free of any entity, so that they carry over to another graph."""

    kinds: np.ndarray  # [K, 4]: a code, the pairs that it joins, their distinct heads, and their distinct tails
    rules: np.ndarray  # [M, 3]: a code, a relation, and how many of those pairs have it


class Rules:
    """A rule's confidence is the share of the pairs joined by its kind of path that have its relation.

    The first of `counts` is that of the graph of `paths`, and any others are added to it.
    """

    def __init__(self, paths: Paths, num_relations: int, *counts: Counts) -> None:
        self.paths, self.counts = paths, counts[0]
        self.totals = np.zeros((len(paths.codes), 3))
        kind, rows = self._of_own_kinds(np.concatenate([each.kinds for each in counts]))
        np.add.at(self.totals, kind, rows[:, 1:])
        kind, rows = self._of_own_kinds(np.concatenate([each.rules for each in counts]))
        shape = (len(paths.codes), num_relations)
        self.support = sparse.csr_array((rows[:, 2].astype(float), (kind, rows[:, 1])), shape)
        self.totals += _UNSEEN * len(counts)
        per_source = self.support.indptr, self.support.indices, self.support.data / len(counts)
        self._table = *per_source, self.totals / len(counts), paths.steps

    @property
    def confidence(self) -> sparse.csr_array:
        """[kinds, R]."""
        return sparse.diags_array(1 / self.totals[:, 0]) @ self.support

    def best(self, triples: Pairs) -> np.ndarray:
        """The confidence of the best rule that predicts each triple, and a little for each further one."""
        top = self.describe(triples)[:, :3].astype(np.float64)
        return top @ np.array([1, 1e-2, 1e-4])

    def describe(self, triples: Pairs) -> np.ndarray:
        """[P, RULE_WIDTH], none negative. `RuleFeatures` names the columns."""
        assert triples.relation is not None
        table, found = self.paths.table, np.zeros((len(triples), RULE_WIDTH), np.float32)
        asked = self.paths.rows(triples), triples.relation.cpu().numpy()
        entries = table.indptr, table.indices, table.data, self.paths.fans
        in_parallel(_describe, len(triples), asked, entries, self._table, found)
        return found

    def _of_own_kinds(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = rows[np.isin(rows[:, 0], self.paths.codes)]
        return self.paths.codes.searchsorted(rows[:, 0]), rows


@remembered
def rules_of(graph: Graph) -> Rules:
    """The experts, the gate and the lists of one run all ask for the same."""
    paths, links = Paths(graph), graph.links.to("cpu")
    kind, size = paths.table.indices, len(paths.codes)
    totals = [np.bincount(kind, each, size).round() for each in (None, *(1 / paths.fans.T.astype(float)))]
    relations = sparse.eye_array(graph.num_relations, format="csr")[links.array()[:, 2]]
    support = (paths.table[paths.rows(links)].sign().T @ relations).tocoo()
    tables = [paths.codes, *totals], [paths.codes[support.row], support.col, support.data]
    counts = Counts(*(np.column_stack([column.astype(np.int64) for column in table]) for table in tables))
    return Rules(paths, graph.num_relations, counts)


@kernel
def _describe(worker: int, workers: int, asked: Arrays, entries: Arrays, rules: Arrays, found: np.ndarray) -> None:
    (rows, relations), (starts, kinds, weights, fans) = asked, entries
    rule_starts, rule_relations, supports, totals, steps = rules
    for triple in range(worker * len(rows) // workers, (worker + 1) * len(rows) // workers):
        if rows[triple] < 0:
            continue
        out = found[triple]
        for entry in range(starts[rows[triple]], starts[rows[triple] + 1]):
            kind = kinds[entry]
            at = _OVERALL + (steps[kind] - 1) * _PER_LENGTH
            out[at] += weights[entry]  # of all the paths of this length
            low, high = rule_starts[kind], rule_starts[kind + 1]
            while low < high and rule_relations[low] < relations[triple]:
                low += 1
            if low == high or rule_relations[low] != relations[triple]:
                out[at + 1] = max(out[at + 1], totals[kind, 0])  # the most pairs that speak against the relation
                continue
            support = supports[low]
            confidence = support / totals[kind, 0]
            out[at + 2] = max(out[at + 2], confidence)
            out[at + 3] += confidence
            out[at + 4] += confidence * weights[entry]
            out[at + 5] += 1
            if confidence > out[0]:
                out[3] = support  # of the best rule
            rest = np.float32(confidence)
            for place in range(3):  # the three highest confidences
                out[place], rest = max(out[place], rest), min(out[place], rest)
            for side in range(2):  # a rule that proposes few answers here says more about each
                share = support / totals[kind, 1 + side] / fans[entry, side]
                out[4 + side] = max(out[4 + side], share)
                out[6 + side] += share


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
