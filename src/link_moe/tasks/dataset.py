"""What the input says, with nothing merged or split, and the graph of its links."""

import logging
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features
from link_moe.graph.graph import distinct_keys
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
    directed: bool | None = None
    bipartite: bool | None = None
    format: str | None = None
    separator: str | None = None
    header: bool | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        for flag in ("directed", "bipartite", "header"):
            if getattr(self, flag) not in (None, True, False):
                raise LinkMoeError(f"--{flag} is true or false, not {getattr(self, flag)!r}")
        if self.bipartite and self.directed:
            raise LinkMoeError("--bipartite links already run from a source to a target; leave out --directed")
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

    Where the input has them, it also has `relation` as an index, `time`, and `label`, which is False for a non-link.
    """

    origin: str
    links: pd.DataFrame
    nodes: NodeIds
    directed: bool = False
    features: Features | None = None
    feature_encoder: dict[str, Any] | None = None  # how a table became the features
    end_names: tuple[str, str] = ("", "")  # of the columns that the sources and the targets came from


def graph_and_non_links(data: Dataset) -> tuple[Graph, Pairs]:
    """The graph of all the links, and the pairs that are known to be none."""
    rows = data.links
    pairs = Pairs.from_array(rows.filter(["source", "target", "relation"]).to_numpy())
    is_link = rows["label"].to_numpy(copy=True) if "label" in rows else slice(None)
    times = rows["time"].to_numpy()[is_link] if "time" in rows else None
    graph = graph_of(pairs[is_link], data.origin, data.nodes, data.features, data.directed, times)
    denied = pairs[~is_link] if isinstance(is_link, np.ndarray) else pairs[:0]
    keys = distinct_keys(graph.keys(denied))
    is_also_link = graph.contains(graph.pairs_of(keys))
    if count := int(is_also_link.sum()):
        log.info("%s: kept %s that some rows deny and others state", data.origin, counted(count, "link"))
    non_links = graph.pairs_of(keys[~is_also_link])
    return graph, non_links if graph.num_relations else non_links[non_links.source != non_links.target]


def graph_of(
    links: Pairs,
    origin: str,
    nodes: NodeIds,
    features: Features | None = None,
    directed: bool = False,
    times: np.ndarray | None = None,
) -> Graph:
    """With a notice of the rows that it drops."""
    typed = links.relation is not None
    directed = directed or typed
    kinds: dict[str, Any] = {"edge_type": links.relation, "num_relations": len(nodes.relations)}
    graph = Graph(
        np.stack(links.ends()), len(nodes), x=features, directed=directed, side=nodes.side, edge_time=times, **kinds
    )
    loops = 0 if typed else int((links.source == links.target).sum())
    repeats = len(links) - loops - graph.num_links
    if loops:
        log.info("%s: dropped %s", origin, counted(loops, "self-loop"))
    if repeats:
        how = "" if directed or nodes.side is not None else ", in either direction"
        kept = "" if times is None else "; a link keeps its earliest time"
        log.info("%s: merged %s that repeat a link%s%s", origin, counted(repeats, "row"), how, kept)
    return graph
