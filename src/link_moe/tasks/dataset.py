"""What the input says, with nothing merged or split, and the graph of its links."""

import logging
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features
from link_moe.graph.keys import distinct_keys
from link_moe.graph.nodes import NodeIds

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each attribute is the flag of that name, and None leaves it to the file.

    A column is given by its name, or by its number from 1.
    """

    source: str | int | None = None
    target: str | int | None = None
    time: str | int | None = None
    relation: str | int | None = None
    label: str | int | None = None
    weight: str | int | None = None
    graph_id: str | int | None = None
    repeats: bool | None = None
    text_model: str | None = None
    directed: bool | None = None
    bipartite: bool | None = None
    format: str | None = None
    separator: str | None = None
    header: bool | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        for flag in ("directed", "bipartite", "header", "repeats"):
            if getattr(self, flag) not in (None, True, False):
                raise LinkMoeError(f"--{flag} is true or false, not {getattr(self, flag)!r}")
        if self.bipartite and self.directed:
            raise LinkMoeError("--bipartite links already run from a source to a target; leave out --directed")
        if self.repeats and (self.time is None or self.relation is not None):
            raise LinkMoeError("--repeats predicts events without types, in their order; say --time, and no --relation")
        if self.graph_id is not None and (self.bipartite or (self.time, self.relation) != (None, None)):
            raise LinkMoeError(
                "--graph-id is for plain or directed graphs; leave out --time, --relation and --bipartite"
            )
        if self.separator is not None and (not self.separator or {*'"\r\n'} & {*self.separator}):
            raise LinkMoeError("--separator must not be empty, or hold a quote or a line break")

    @classmethod
    def among(cls, settings: dict) -> "ReadOptions":
        """From those of `settings` that are options."""
        return cls(**{each.name: settings[each.name] for each in fields(cls) if each.name in settings})


PLAIN = ReadOptions()


@dataclass(frozen=True)
class Dataset:
    """`links` has `source` and `target` as indices of `nodes`, which know their sides.

    It may also have `relation` as an index, `time`, `weight`, and `label`, which is False for a non-link.
    """

    origin: str
    links: pd.DataFrame
    nodes: NodeIds
    directed: bool = False
    features: Features | None = None
    feature_encoder: dict[str, Any] | None = None  # how a table became the features
    end_names: tuple[str, str] = ("", "")  # of the columns that the sources and the targets came from
    targets: Pairs | None = None
    attributes: np.ndarray | None = None  # a row for each of `links`
    attribute_levels: list[list[str]] | None = None  # the column and the value behind each of those
    repeats: bool = False


def graph_and_non_links(data: Dataset) -> tuple[Graph, Pairs]:
    """The graph of all the links, and the pairs that are known to be none."""
    rows = data.links
    pairs = Pairs.from_array(rows.filter(["source", "target", "relation"]).to_numpy())
    is_link = rows["label"].to_numpy(copy=True) if "label" in rows else slice(None)
    times = rows["time"].to_numpy()[is_link] if "time" in rows else None
    weights = rows["weight"].to_numpy()[is_link] if "weight" in rows else None
    graph = graph_of(pairs[is_link], data.origin, data.nodes, data.features, data.directed, times, weights)
    graph = with_events(graph, pairs[is_link], times, data.repeats, weights) if times is not None else graph
    graph = graph if data.nodes.graph_column is None else _as_collection(graph, data, pairs, is_link)
    denied = pairs[~is_link] if isinstance(is_link, np.ndarray) else pairs[:0]
    keys = distinct_keys(graph.keys(denied))
    is_also_link = graph.contains(graph.pairs_of(keys))
    if count := int(is_also_link.sum()):
        log.info("%s: kept %s that some rows deny and others state", data.origin, counted(count, "link"))
    non_links = graph.pairs_of(keys[~is_also_link])
    non_links = non_links if graph.num_relations else non_links[non_links.source != non_links.target]
    if times is None or not len(non_links):
        return graph, non_links
    first = pd.Series(rows["time"].to_numpy()[np.logical_not(rows["label"])]).groupby(graph.keys(denied)).min()
    return graph, non_links.at(first[graph.keys(non_links)].to_numpy(copy=True))


def knowing_non_links(graph: Graph, non_links: Pairs | None) -> Graph:
    """With those that models can learn from. In a timed graph, one without a time could come from the future."""
    if non_links is None or graph.num_relations or graph.extras.repeats or graph.extras.part is not None:
        return graph
    if graph.link_times is None:
        return graph.having(denied=graph.pairs_of(np.sort(graph.keys(non_links))).array()) if len(non_links) else graph
    if non_links.time is None or not len(timed := non_links[non_links.time.isfinite()]):
        return graph
    return graph.having(denied=timed.array(), denied_times=np.asarray(timed.time))


def with_events(
    graph: Graph, links: Pairs, times: np.ndarray, repeats: bool, weights: np.ndarray | None = None
) -> Graph:
    """In an order that the rows' own does not change. Without a repeat, the links' times say it all."""
    ends, times = links.array()[apart := np.not_equal(*links.ends()), :2], times[apart]
    if graph.num_relations or not (repeats or len(ends) > graph.num_links):
        return graph
    ends = ends if graph.directed else np.sort(ends, axis=1)
    rows = np.column_stack([times, ends])
    _, order, event = np.unique(
        rows, axis=0, return_index=True, return_inverse=True
    )  # a row that is there twice is one event
    if not repeats and len(order) == graph.num_links:
        return graph
    weights = np.bincount(event, weights[apart]) if weights is not None and graph.shape.weighted else None
    return graph.having(events=ends[order], event_times=times[order], event_weights=weights, repeats=repeats or None)


def _as_collection(graph: Graph, data: Dataset, pairs: Pairs, is_link: Any) -> Graph:
    graph = graph.having(part=pd.factorize(data.nodes.within_graphs[1])[0])
    if data.attributes is not None:
        keys, first = np.unique(graph.keys(pairs[is_link]), return_index=True)
        graph = graph.having(attributed=graph.pairs_of(keys).array(), attributes=data.attributes[is_link][first])
    if data.targets is None:
        return graph
    targets = graph.pairs_of(distinct_keys(graph.keys(data.targets)))
    is_open = ~graph.contains(targets) & np.not_equal(*targets.ends())
    if not is_open.all():
        log.warning("%s: left out %s that a link joins already", data.origin, counted(int((~is_open).sum()), "target"))
    return graph.having(targets=targets.array()[is_open])


def _are_equal(values: np.ndarray) -> bool:
    return bool((values == values[:1]).all())


def graph_of(
    links: Pairs,
    origin: str,
    nodes: NodeIds,
    features: Features | None = None,
    directed: bool = False,
    times: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Graph:
    """With a notice of the rows that it drops."""
    typed = links.relation is not None
    directed = directed or typed
    kinds: dict[str, Any] = {"edge_type": links.relation, "num_relations": len(nodes.relations)}
    ends = np.stack(links.ends())
    ends = ends if directed or weights is None else np.sort(ends, axis=0)  # so that both directions add up
    kinds |= {"edge_time": times, "edge_weight": weights}
    graph = Graph(ends, len(nodes), x=features, directed=directed, side=nodes.side, **kinds)
    graph = graph.with_weights(None) if graph.link_weights is not None and _are_equal(graph.link_weights) else graph
    loops = 0 if typed else int((links.source == links.target).sum())
    repeats = len(links) - loops - graph.num_links
    if loops:
        log.info("%s: dropped %s", origin, counted(loops, "self-loop"))
    if repeats:
        how = "" if directed or nodes.side is not None else ", in either direction"
        kept = "; their weights add up" * graph.shape.weighted + "; a link keeps its earliest time" * (
            times is not None
        )
        log.info("%s: merged %s that repeat a link%s%s", origin, counted(repeats, "row"), how, kept)
    return graph
