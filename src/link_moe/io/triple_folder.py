"""Typed links: a folder of `train.txt`, `valid.txt` and `test.txt`, or one table with a relation column."""

import logging
from itertools import chain, combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from link_moe import files
from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.io import limits
from link_moe.io.id_pairs import IdPairs
from link_moe.io.readers import read_links
from link_moe.io.split_folder import only_links
from link_moe.tasks.dataset import ReadOptions, graph_of
from link_moe.tasks.split import NON_LINKS, HeldOut, Parts

log = logging.getLogger(__name__)

PARTS = ("train", "valid", "test")
NAMES = "names.json"


def is_triple_folder(folder: Path) -> bool:
    return (folder / "train.txt").exists() and not (folder / "train_pos.txt").exists()


def read_triple_folder(folder: Path, reading: ReadOptions) -> Parts:
    rows = read_parts(folder, reading, needed=("train", "valid"))
    # Entities that only the test file names stay unknown, or that file would shape the models.
    listed, parts = listed_names(folder), [rows["train"], rows["valid"]]
    entities = chain(listed["entities"], *(part.names for part in parts))
    relations = NodeIds.collected(chain(listed["relations"], *(part.relations for part in parts))).ids
    require_few(str(folder), nodes := NodeIds.collected(entities, relations))
    graph = typed_graph(rows["train"], nodes)
    lacking, fix = "no training or validation triple names", "; for a new graph, use --test-graph"
    test = None
    if "test" in rows:
        links, missed = known_triples(rows["test"], nodes, lacking, fix)
        test = HeldOut(links, missed=missed + listed["missed"])
    valid, non_links = HeldOut(typed_graph(rows["valid"], nodes).links), scorable_triples(rows.get(NON_LINKS), nodes)
    return Parts(str(folder), nodes, graph, valid, test, graph, non_links=non_links)


def require_few(origin: str, nodes: NodeIds) -> None:
    if len(nodes.relations):
        limits.require_at_most(limits.MOST_RELATIONS, len(nodes.relations), "relations", origin)
        limits.require_at_most(limits.MOST_ENTITIES, len(nodes), "entities", origin)


def read_parts(folder: Path, reading: ReadOptions, needed: tuple[str, ...]) -> dict[str, IdPairs]:
    rows: dict[str, IdPairs] = {}
    for name in (*PARTS, NON_LINKS):
        if name in needed or (folder / f"{name}.txt").exists():
            ids = rows["train"].names if rows else ()
            found = read_links(folder / f"{name}.txt", reading, typed=True, ids=ids)
            rows[name] = found[2] if name == NON_LINKS else only_links(*found)
    listed = {name: pd.MultiIndex.from_arrays([*part.ids.T, part.relations]) for name, part in rows.items()}
    for earlier, later in combinations(rows, 2):
        for row in np.flatnonzero(listed[later].isin(listed[earlier]))[:1]:
            raise LinkMoeError(
                f"{rows[later].place(row)}: the triple is also in {earlier}.txt; the parts of a split must share none"
            )
    return rows


def listed_names(folder: Path) -> dict[str, Any]:
    """The `entities` and `relations` that a folder declares, and the number of `missed` test triples that it lacks."""
    with files.reading(folder / NAMES, "lists of entities and relations"):
        names = files.read_json(folder / NAMES) if (folder / NAMES).exists() else {"entities": [], "relations": []}
        lists = {key: list(map(str, names[key])) for key in ("entities", "relations")}
        return lists | {"missed": abs(int(names.get("missed", 0)))}


def typed_graph(rows: IdPairs, nodes: NodeIds) -> Graph:
    if not len(rows):
        raise LinkMoeError(f"{rows.origin}: holds no triple")
    return graph_of(rows.indexed(nodes, "is not in the graph"), rows.origin, nodes)


def scorable(rows: IdPairs, nodes: NodeIds) -> np.ndarray:
    has_ends = rows.found_in(nodes).min(axis=1) >= 0
    return has_ends & (nodes.find_relations(rows.relations) >= 0) if len(rows.relations) else has_ends


def scorable_triples(rows: IdPairs | None, nodes: NodeIds) -> Pairs | None:
    return None if rows is None else rows.take(np.flatnonzero(scorable(rows, nodes))).indexed(nodes, "")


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
