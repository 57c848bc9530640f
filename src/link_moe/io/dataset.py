"""Making a `Dataset` of a table: its labels, its nodes, and whether it has two sides or a direction."""

import logging
from dataclasses import replace
from itertools import chain, permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError, counted
from link_moe.graph.keys import distinct_keys
from link_moe.graph.nodes import IN_GRAPH, NodeIds
from link_moe.io.columns import NO_LABEL, Columns, has_column, read_labels
from link_moe.io.features import AnyFeatures, SidedSource
from link_moe.io.id_pairs import IdPairs
from link_moe.io.link_values import read_attributes, read_weights
from link_moe.io.names import LABELS, RELATIONS, are_two_kinds, letters, listed
from link_moe.io.output import unguarded
from link_moe.io.readers import in_either_order, read_links
from link_moe.io.tables import Table
from link_moe.io.times import looks_like_time
from link_moe.tasks.dataset import PLAIN, Dataset, ReadOptions

log = logging.getLogger(__name__)


class SideFiles(NamedTuple):
    """Further tables of pairs, in files or in memory."""

    non_links: Any = None
    targets: Any = None


def read_dataset(
    source: Any,
    options: ReadOptions = PLAIN,
    features: AnyFeatures | None = None,
    like: ReadOptions | None = None,
    relations: np.ndarray | None = None,
    side_files: SideFiles | None = None,
    attribute_levels: list[list[str]] | None = None,
) -> Dataset:
    """A new graph for a run is read `like` that run's own, and has its `relations` and `attribute_levels`."""
    table, columns, rows = read_links(source, options, relations is not None, like)
    origin, stated, typed, side_files = (
        table.origin,
        table.stated,
        columns.relation is not None,
        side_files or SideFiles(),
    )
    if typed and options.bipartite:
        raise LinkMoeError(f"{origin}: --bipartite does not apply to typed links")
    if side_files.targets is not None and options.graph_id is None:
        raise LinkMoeError(
            f"{origin}: --targets is for a collection of small graphs; name their column with --graph-id"
        )
    unused = [column for column in range(table.has_index, len(table.names)) if column not in columns.roles.values()]
    rows = in_either_order(table, options, rows, () if relations is None else relations)
    rows, attribute_levels = _with_values(table, columns, rows, unused, options, like, attribute_levels)
    as_the_links = ReadOptions(
        source=rows.end_names[0] or None, target=rows.end_names[1] or None, relation=options.relation
    )
    if side_files.non_links is not None:
        rows = rows.with_non_links(_side_file(side_files.non_links, options, as_the_links, rows, are_links=False))
    targets = (
        None
        if side_files.targets is None
        else _side_file(side_files.targets, options, as_the_links, rows, are_links=True)
    )
    options = replace(options, bipartite=False) if options.graph_id is not None else options
    ends, ids = rows.end_names, [pd.Index(rows.names_at(end), dtype="str") for end in (0, 1)]
    _require_one_spelling(origin, ids)
    if unused and options.target is None and not stated.ends and len(rows) > 9 and ids[1].isin(["0", "1", "-1"]).all():
        raise LinkMoeError(f"{origin}: column {table.label(columns.target)} holds labels; say --target and --label")
    is_new = like is not None and ends != (like.source, like.target) and (rows.is_at(0) & rows.is_at(1)).any()
    if is_new and not options.bipartite and (stated.two_sided or are_two_kinds(*ends)):
        raise LinkMoeError(f"{origin}: is two-sided, unlike the graph that the run learned from")
    two_sided = _is_two_sided(table, ends, rows, *ids) if options.bipartite is None else bool(options.bipartite)
    if options.repeats and options.directed is False and not two_sided and like is None:
        raise LinkMoeError(
            f"{origin}: with --repeats an event runs from its source to its target; leave out --directed"
        )
    one_way = stated.one_way
    if isinstance(one_way, np.ndarray):  # the rows of --non-links state nothing
        one_way = np.append(one_way, np.ones(max(len(rows) - len(one_way), 0), bool))
    rows, directed = (
        (rows, False) if two_sided else _with_direction(one_way, rows, typed or options.repeats or options.directed)
    )

    linked = [rows.names_at(end) for end in (0, 1)]
    if isinstance(features, SidedSource) and not two_sided:
        raise LinkMoeError(
            f"{origin}: features for each side need a two-sided graph; say --bipartite true, or use --features"
        )
    described = (
        None
        if features is None or not len(rows)
        else features.read(linked if isinstance(features, SidedSource) else rows.names)
    )
    if two_sided:
        nodes = NodeIds.two_sided(
            *(chain(linked[end], stated.sides[end], described.sides[end] if described else ()) for end in (0, 1))
        )
    else:
        nodes = NodeIds.collected(rows.names, NodeIds.collected(rows.relations).ids if relations is None else relations)
    nodes = nodes.including(
        chain(stated.nodes, described.ids if described else (), () if targets is None else targets.names), origin
    )
    nodes = nodes if columns.graph is None else nodes.in_graphs(table.names[columns.graph] or "graph")
    found = dict(zip(("source", "target", "relation"), rows.indexed(nodes, "").array().T, strict=False))
    found |= {
        name: each
        for name, each in (("time", rows.times), ("weight", rows.weights), ("label", rows.is_link))
        if each is not None
    }
    x, recipe = (described.for_graph(nodes), described.encoder) if described else (None, None)
    more = (
        None if targets is None else targets.indexed(nodes, ""),
        rows.attributes,
        attribute_levels,
        bool(options.repeats),
    )
    return Dataset(origin, pd.DataFrame(found, copy=False), nodes, directed, x, recipe, ends, *more)


def read_further_links(source: Any, nodes: NodeIds, written: ReadOptions, like: ReadOptions) -> IdPairs:
    """Rows to join the links among these `nodes`, which were read `like` that. They may name further nodes."""
    table, columns, rows = read_links(source, written, len(nodes.relations) > 0, like, nodes.ids)
    if table.separator:
        rows = replace(rows, names=unguarded(rows.names, nodes.ids, rows.origin))
    # A list of ours may come back with the links that proved right. Its scores are neither labels nor weights.
    is_ours = {"score", "rank", "probability"} <= {*table.names}
    unused = [column for column in range(table.has_index, len(table.names)) if column not in columns.roles.values()]
    unused = [column for column in unused if not is_ours or LABELS.fullmatch(letters(table.names[column]))]
    rows = in_either_order(table, written, rows, nodes.relations)
    if nodes.side is not None and (rows.found_in(nodes) < 0).all():
        for row in np.flatnonzero((replace(rows, ends=rows.ends[:, ::-1]).found_in(nodes) >= 0).all(axis=1))[:1]:
            if not all(end.isdecimal() for end in rows.ids[row]):  # each side may number its own nodes
                raise LinkMoeError(f"{rows.place(row)}: the target comes first; say --source and --target")
    return _with_values(table, columns, rows, unused, written, like, None)[0]


def _with_values(
    table: Table,
    columns: Columns,
    rows: IdPairs,
    unused: list[int],
    options: ReadOptions,
    like: ReadOptions | None,
    levels: list[list[str]] | None,
) -> tuple[IdPairs, list[list[str]] | None]:
    """The rows with their labels and their weights or attributes, and the levels of those."""
    asked = options.label or (like.label if like is not None and has_column(table, like.label) else None)
    label, labels = read_labels(table, asked, unused)
    used, weights = {"label": label}, None
    if columns.relation is None and columns.graph is None and not options.repeats:
        asked = (
            like.weight
            if like is not None and options.weight is None and has_column(table, like.weight)
            else options.weight
        )
        used["weight"], weights = read_weights(
            table, asked, unused, np.ones(len(table), bool) if labels is None else labels > 0
        )
    elif options.weight not in (None, NO_LABEL):
        raise LinkMoeError(f"{table.origin}: --weight does not go with typed links, --repeats or --graph-id")
    rest, described = [column for column in unused if column not in used.values()], list[int]()
    if columns.graph is not None:
        described, levels, attributes = read_attributes(table, rest, levels)
        rows = replace(rows, attributes=attributes if levels else None)
    roles = [("weight", column) for column in [used.get("weight")] if column not in (None, label)] + [
        ("attribute", column) for column in described
    ]
    _report(table, columns, [column for column in rest if column not in described], roles, like is None)
    rows = replace(rows, weights=weights)
    return rows if labels is None else replace(rows, is_link=labels > 0).take(~np.isnan(labels)), levels


def _side_file(source: Any, options: ReadOptions, like: ReadOptions, links: IdPairs, are_links: bool) -> IdPairs:
    written = ReadOptions(encoding=options.encoding, graph_id=options.graph_id)
    table, columns, rows = read_links(
        source, written, len(links.relations) > 0, replace(like, time=options.time), links.names
    )
    log.info("%s: read %s", table.origin, counted(len(rows), "pair"))
    if columns.graph is not None and len(rows) and len(links):
        graphs, own = (pd.Series(each.names, dtype="str").str.rpartition(IN_GRAPH)[2] for each in (links, rows))
        for row in np.flatnonzero(~own.isin(graphs).to_numpy()[rows.ends[:, 0]])[:1]:
            raise LinkMoeError(f"{rows.place(row)}: the links have no graph {own[rows.ends[row, 0]]!r}")
    named = [each for each, name in enumerate(table.names) if LABELS.fullmatch(letters(name))]
    if (labels := read_labels(table, None, named)[1]) is None:
        return rows
    for row in np.flatnonzero((labels > 0) & (not are_links))[:1]:
        raise LinkMoeError(f"{rows.place(row)}: its label makes this row a link; put labelled rows among the links")
    return rows.take((labels > 0) == are_links)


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


def _report(table: Table, columns: Columns, unused: list[int], more: list[Any], with_hints: bool) -> None:
    labels = ["column " * (not name) + table.label(column) for column, name in enumerate(table.names)]
    roles = ", ".join(f"{role} {labels[column]}" for role, column in [*columns.roles.items(), *more])
    count = counted(len(table), "link") if table.stated.ends else f"{counted(len(table), 'row')} ({roles})"
    log.info("%s: read %s", table.origin, count)
    hints = {}
    for column in unused[:12][::-1] if with_hints and len(columns.roles) == 2 and len(table) else ():
        if looks_like_time(table.names[column], table.cells.take([0]).column(column)[0] if table.cells else ""):
            hints["time"] = f"; to train on the past and test on later links, add --time {table.label(column)}"
        elif letters(table.names[column]) in RELATIONS[:-2]:
            hints["relation"] = f"; to predict typed links, add --relation {table.label(column)}"
    if unused:
        log.info("%s: not used: %s%s", table.origin, listed([labels[each] for each in unused]), "".join(hints.values()))
