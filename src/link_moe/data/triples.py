"""Typed links: a folder of `train.txt`, `valid.txt` and `test.txt`, or one table with a relation column."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, combinations
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from link_moe import files
from link_moe.data import limits
from link_moe.data.delimited import read_pairs
from link_moe.data.id_pairs import IdPairs
from link_moe.data.linked_nodes import graph_of
from link_moe.data.negatives import count_non_links
from link_moe.data.nodes import NodeIds
from link_moe.data.pair_set import Role
from link_moe.data.reading import Reading
from link_moe.data.rivals import ranking_set
from link_moe.data.split import Split, require_non_links
from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs

log = logging.getLogger(__name__)

PARTS = ("train", "valid", "test")
NAMES = "names.json"
_LEAST_TRIPLES, _LEAST_HELD_OUT = 20, 2


def is_triple_folder(folder: Path) -> bool:
    return (folder / "train.txt").exists() and not (folder / "train_pos.txt").exists()


def read_triple_folder(folder: Path, reading: Reading) -> Split:
    rows = read_parts(folder, reading, needed=("train", "valid"))
    # Entities that only the test file names stay unknown, or that file would shape the models.
    nodes = _vocabulary(str(folder), [rows["train"], rows["valid"]], *listed_names(folder))
    graph = typed_graph(rows["train"], nodes)
    lacking, fix = "no training or validation triple names", "; for a new graph, use --test-graph"
    test, missed = known_triples(rows["test"], nodes, lacking, fix) if "test" in rows else (None, 0)
    return assemble_triples(str(folder), nodes, graph, typed_graph(rows["valid"], nodes).links, test, missed, graph)


def cut_table(rows: IdPairs, seed: int) -> Split:
    nodes = _vocabulary(rows.origin, [rows])
    return cut_triples(rows.origin, nodes, typed_graph(rows, nodes), seed)


def cut_triples(name: str, nodes: NodeIds, whole: Graph, seed: int) -> Split:
    """Hold out 5% and 10% of the triples, and serve on them all."""
    if whole.num_links < _LEAST_TRIPLES:
        found = counted(whole.num_links, "triple")
        raise LinkMoeError(f"{name}: found {found}; at least {_LEAST_TRIPLES} are needed")
    order = np.random.default_rng(derived_seed(seed, "split")).permutation(whole.num_links)
    sizes = [max(whole.num_links * percent // 100, _LEAST_HELD_OUT) for percent in (5, 10)]
    valid, test = (whole.links[torch.from_numpy(np.sort(part))] for part in np.split(order, np.cumsum(sizes))[:2])
    return assemble_triples(name, nodes, whole.without(Pairs.concat(valid, test)), valid, test, 0, whole)


def assemble_triples(
    name: str, nodes: NodeIds, graph: Graph, valid: Pairs, test: Pairs | None, missed: int, serving: Graph
) -> Split:
    if min(graph.num_links, len(valid)) < _LEAST_HELD_OUT:
        found = f"{counted(graph.num_links, 'training triple')} and {counted(len(valid), 'validation triple')}"
        raise LinkMoeError(f"{name}: found {found}; at least {_LEAST_HELD_OUT} of each are needed")
    seen = graph.plus(valid)
    require_non_links(name, count_non_links(seen if test is None else seen.plus(test)))
    sets = {"valid": ranking_set("valid", graph, valid, seen)}
    if test is not None:
        sets["test"] = ranking_set("test", graph, test, seen.plus(test), missed)
    if not all(len(each.rows(Role.NEGATIVE)) for each in sets.values()):
        raise LinkMoeError(f"{name}: every entity answers every held-out question, so there is nothing to rank")
    return Split(name, nodes, graph, sets, serving, negatives="filtered")


def read_parts(folder: Path, reading: Reading, needed: tuple[str, ...]) -> dict[str, IdPairs]:
    paths = {name: folder / f"{name}.txt" for name in PARTS}
    typed = replace(reading, typed=True)
    rows = {name: read_pairs(path, typed) for name, path in paths.items() if name in needed or path.exists()}
    listed = {name: pd.MultiIndex.from_arrays([*part.ids.T, part.relations]) for name, part in rows.items()}
    for earlier, later in combinations(rows, 2):
        for row in np.flatnonzero(listed[later].isin(listed[earlier]))[:1]:
            raise LinkMoeError(
                f"{rows[later].place(row)}: the triple is also in {earlier}.txt; the parts of a split must share none"
            )
    _warn_of_headers(list(rows.values()))
    return rows


def _warn_of_headers(parts: list[IdPairs]) -> None:
    """A first line of three words that never come again is more likely a header than a triple."""
    later = {name for part in parts for name in (*part.ids[1:].ravel(), *part.relations[1:])}
    for part in parts:
        if len(part) > 1 and later.isdisjoint([*part.ids[0], part.relations[0]]):
            log.warning("%s is read as a triple; if it is a header, delete it", part.place(0))


def listed_names(folder: Path) -> tuple[list[str], list[str]]:
    """The entities and the relations that a folder declares, whether or not a triple names them."""
    if not (folder / NAMES).exists():
        return [], []
    with files.reading(folder / NAMES, "lists of entities and relations"):
        names = files.read_json(folder / NAMES)
        return list(map(str, names["entities"])), list(map(str, names["relations"]))


def in_either_order(rows: IdPairs, relations: np.ndarray) -> IdPairs:
    """Three columns without names are read as head, relation, tail, unless only the last holds known relations."""
    known = set(relations)
    if (
        not (rows.order_is_assumed and len(rows.relations))
        or not known.isdisjoint(rows.relations)
        or known.isdisjoint(rows.ids[:, 1])
    ):
        return rows
    return replace(rows, ids=np.column_stack([rows.ids[:, 0], rows.relations]), relations=rows.ids[:, 1], given=None)


def _vocabulary(origin: str, parts: list[IdPairs], entities: Sequence[str] = (), kinds: Sequence[str] = ()) -> NodeIds:
    relations = NodeIds.collected(chain(kinds, *(part.relations for part in parts))).ids
    nodes = NodeIds.collected(chain(entities, *(part.ids.ravel() for part in parts)), relations)
    limits.require_at_most(limits.MOST_RELATIONS, len(relations), "relations", origin)
    limits.require_at_most(limits.MOST_ENTITIES, len(nodes), "entities", origin)
    return nodes


def typed_graph(rows: IdPairs, nodes: NodeIds) -> Graph:
    if not len(rows):
        raise LinkMoeError(f"{rows.origin}: holds no triple")
    return graph_of(rows.indexed(nodes, "is not in the graph"), rows.origin, nodes)


def scorable(rows: IdPairs, nodes: NodeIds) -> np.ndarray:
    return (nodes.find(rows.ids) >= 0).all(axis=1) & (nodes.find_relations(rows.relations) >= 0)


def known_triples(rows: IdPairs, nodes: NodeIds, lacking: str, fix: str = "") -> tuple[Pairs, int]:
    """The triples that can be scored, and how many cannot."""
    known = scorable(rows, nodes)
    missed = len(set(zip(*rows.ids[~known].T, rows.relations[~known], strict=True)))
    cause = f"an entity or a relation that {lacking}"
    if len(rows) and not known.any():
        raise LinkMoeError(f"{rows.origin}: every triple has {cause}{fix}")
    if missed:
        log.warning("%s: %s counted as missed, for %s", rows.origin, counted(missed, "triple"), cause)
    return typed_graph(rows.take(np.flatnonzero(known)), nodes).links, missed
