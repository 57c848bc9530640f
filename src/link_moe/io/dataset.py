"""Making a `Dataset` of a table: its labels, its nodes, and whether it has two sides or a direction."""

import logging
from dataclasses import replace
from itertools import chain, permutations
from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError, counted
from link_moe.graph.graph import distinct_keys
from link_moe.graph.nodes import NodeIds
from link_moe.io.columns import Columns, has_column, read_labels
from link_moe.io.features import FeatureSource
from link_moe.io.id_pairs import IdPairs
from link_moe.io.names import RELATIONS, are_two_kinds, letters, listed
from link_moe.io.readers import in_either_order, read_links
from link_moe.io.tables import Table
from link_moe.io.times import looks_like_time
from link_moe.tasks.dataset import PLAIN, Dataset, ReadOptions

log = logging.getLogger(__name__)


def read_dataset(
    source: Any,
    options: ReadOptions = PLAIN,
    features: FeatureSource | None = None,
    like: ReadOptions | None = None,
    relations: np.ndarray | None = None,
) -> Dataset:
    """A new graph for a run is read `like` that run's own, and has its `relations`."""
    table, columns, rows = read_links(source, options, relations is not None, like)
    origin, stated, typed = table.origin, table.stated, columns.relation is not None
    if typed and (options.bipartite or options.time):
        raise LinkMoeError(f"{origin}: --{'time' if options.time else 'bipartite'} does not apply to typed links")
    unused = [column for column in range(table.has_index, len(table.names)) if column not in columns.roles.values()]
    asked = like.label if like is not None and has_column(table, like.label) else options.label
    label, labels = read_labels(table, asked, unused)
    _report(table, columns, [column for column in unused if column != label])
    rows = in_either_order(table, options, rows, () if relations is None else relations)
    rows = rows if labels is None else replace(rows, is_link=labels > 0).take(~np.isnan(labels))
    ends, ids = rows.end_names, [pd.Index(rows.names_at(end), dtype="str") for end in (0, 1)]
    _require_one_spelling(origin, ids)
    if unused and options.target is None and not stated.ends and len(rows) > 9 and ids[1].isin(["0", "1", "-1"]).all():
        raise LinkMoeError(f"{origin}: column {table.label(columns.target)} holds labels; say --target and --label")
    is_new = like is not None and ends != (like.source, like.target) and (rows.is_at(0) & rows.is_at(1)).any()
    if is_new and not options.bipartite and (stated.two_sided or are_two_kinds(*ends)):
        raise LinkMoeError(f"{origin}: is two-sided, unlike the graph that the run learned from")
    two_sided = _is_two_sided(table, ends, rows, *ids) if options.bipartite is None else bool(options.bipartite)
    rows, directed = (rows, False) if two_sided else _with_direction(stated.one_way, rows, typed or options.directed)

    described = None if features is None or not len(rows) else features.read(rows.names)
    if two_sided:
        nodes = NodeIds.two_sided(*(chain(rows.names_at(end), stated.sides[end]) for end in (0, 1)))
    else:
        nodes = NodeIds.collected(rows.names, NodeIds.collected(rows.relations).ids if relations is None else relations)
    nodes = nodes.including(chain(stated.nodes, described.ids if described else ()), origin)
    found = dict(zip(("source", "target", "relation"), rows.indexed(nodes, "").array().T, strict=False))
    found |= {name: each for name, each in (("time", rows.times), ("label", rows.is_link)) if each is not None}
    x, recipe = (described.for_graph(nodes), described.encoder) if described else (None, None)
    return Dataset(origin, pd.DataFrame(found, copy=False), nodes, directed, x, recipe, ends)


def _is_two_sided(table: Table, ends: tuple[str, str], rows: IdPairs, sources: pd.Index, targets: pd.Index) -> bool:
    shared, said = pd.Index(rows.names[rows.is_at(0) & rows.is_at(1)], dtype="str"), table.stated.two_sided
    by_names, are_numbers = are_two_kinds(*ends) if said is None else said, shared.str.isdecimal().all()
    reason, is_sure = None, True
    if by_names:
        reason = "the data say so" if said else f"{ends[0]!r} and {ends[1]!r} are two kinds of node"
    elif not len(shared):  # a star would lack no link
        is_open = said is None and min(len(sources), len(targets)) > 1
        reason = "no id is both a source and a target" if is_open else None
    elif by_names is None and (are_numbers or np.equal(*rows.ends.T).mean() > 0.1):
        reason, is_sure = f"{ends[0]!r} and {ends[1]!r} may be two kinds of node", False
    elif are_numbers and said is None and not any(table.names) and _are_ratings(table):
        reason, is_sure = "the rows are ratings, as MovieLens writes them", table.separator == "::"
    if reason and len(shared) and (len(rows.relations) or not is_sure):
        fix = "give the two sides different ids" if len(rows.relations) else "say --bipartite true"
        raise LinkMoeError(
            f"{rows.origin}: {reason}, and {shared[0]!r} is in both columns. If those are different nodes, {fix}; "
            "if they are the same, say --bipartite false"
        )
    if is_two_sided := bool(reason) and not len(rows.relations):
        log.info("%s: two-sided, since %s; --bipartite false overrides that", rows.origin, reason)
    return is_two_sided


def _are_ratings(table: Table) -> bool:
    """Stars and a time beside the ids, or stars alone after MovieLens's separator."""
    stars, *times = [table.text(each).head(200) for each in range(2 + table.has_index, len(table.names))] or [None]
    if stars is None or not stars.str.fullmatch(r"(\d|10)(\.[05])?").all() or stars.eq("1").all():
        return False
    return table.separator == "::" or (len(times) == 1 and looks_like_time("", times[0][0]))


def _require_one_spelling(origin: str, ids: list[pd.Index]) -> None:
    """Once a column of integers has held a missing value, pandas saves its 7 as `7.0`."""
    for floats, others in permutations(ids):
        if floats.str.fullmatch(r"-?\d+\.0").all() and not others.str.endswith(".0").any():
            for name in others.intersection(floats.str[:-2])[:1]:
                raise LinkMoeError(
                    f"{origin}: ids are text, and one column writes {name} as {name}.0; save it as {name}"
                )


def _with_direction(stated: np.ndarray | bool | None, rows: IdPairs, asked: bool | None) -> tuple[IdPairs, bool]:
    """The rows, and whether they are directed. A link that is said to have no direction then runs both ways."""
    if stated is None or asked is False or not (asked or np.any(stated)):
        return rows, bool(asked)
    back = np.flatnonzero(np.logical_not(stated) & np.not_equal(*rows.ends.T))
    both = replace(rows.take(np.r_[: len(rows), back]), ends=np.concatenate([rows.ends, rows.ends[back, ::-1]]))
    if asked:
        return both, True
    links = both.ends if both.is_link is None else both.ends[both.is_link]
    if np.array_equal(distinct_keys(links @ [len(rows.names), 1]), distinct_keys(links @ [1, len(rows.names)])):
        log.info("%s: undirected, since it holds every link both ways", rows.origin)
        return rows, False
    log.info("%s: directed, since the data say so; --directed false overrides that", rows.origin)
    return both, True


def _report(table: Table, columns: Columns, unused: list[int]) -> None:
    labels = ["column " * (not name) + table.label(column) for column, name in enumerate(table.names)]
    roles = ", ".join(f"{role} {labels[column]}" for role, column in columns.roles.items())
    count = counted(len(table), "link") if table.stated.ends else f"{counted(len(table), 'row')} ({roles})"
    log.info("%s: read %s", table.origin, count)
    hints = {}
    for column in unused[:12][::-1] if len(columns.roles) == 2 and len(table) else ():
        if looks_like_time(table.names[column], table.cells.take([0]).column(column)[0] if table.cells else ""):
            hints["time"] = f"; to train on the past and test on later links, add --time {table.label(column)}"
        elif letters(table.names[column]) in RELATIONS[:-2]:
            hints["relation"] = f"; to predict typed links, add --relation {table.label(column)}"
    if unused:
        log.info("%s: not used: %s%s", table.origin, listed([labels[each] for each in unused]), "".join(hints.values()))
