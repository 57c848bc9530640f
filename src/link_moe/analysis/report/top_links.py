"""The best new links of a shortlist whose length does not depend on the graph."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from link_moe.analysis.report.neighbourhoods import neighbourhood_chart
from link_moe.data.negatives import both_present, count_non_links, every_non_link
from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import distinct_keys
from link_moe.graph.kernels.nearby import nearby_nodes
from link_moe.heuristics.candidates import near_pairs
from link_moe.mixture.explanations import carrying_experts, checkable_evidence
from link_moe.mixture.lists import best_overall, without_pairs
from link_moe.mixture.recommender import Recommender

MISSING = 0.1  # as `recommend` assumes by default
SHORTLIST = 20_000
_SHOWN, _FEWEST_PARTNERS = 9, 4


class TopLinks(NamedTuple):
    """`scored` pairs of the `possible` ones were proposed by that many `owners`."""

    links: list[dict[str, Any]]
    scored: int
    possible: int
    owners: int


def top_links(recommender: Recommender) -> TopLinks:
    graph, known, nodes = recommender.graph, recommender.known, recommender.nodes
    pairs, owners = shortlist(known)
    pairs = graph.pairs_of(without_pairs(graph, graph.keys(pairs), recommender.non_links))
    pairs = pairs[torch.from_numpy(both_present(graph, pairs))]
    sizes = len(pairs), count_non_links(known) if owners else len(pairs), owners
    if not len(pairs):
        return TopLinks([], *sizes)
    opinions = recommender.predictor.opinions(graph, pairs)
    places = best_overall(opinions.score, _SHOWN).places
    best = pairs[torch.from_numpy(places)]
    source, target = best.ends()
    columns = {
        "source": nodes.ids[source],
        "target": nodes.ids[target],
        "experts": carrying_experts(list(recommender.predictor.experts), opinions.weights[places]),
        "picture": [
            neighbourhood_chart(known.simple(), nodes.ids, *ends, known.directed)
            for ends in zip(source.tolist(), target.tolist(), strict=True)
        ],
    }
    columns["probability"] = recommender.calibration.probabilities(opinions.score[places], MISSING)
    if best.relation is not None:
        columns["relation"] = nodes.relations[best.relation.numpy()]
    return TopLinks(pd.DataFrame(columns | checkable_evidence(known, nodes, best)).to_dict("records"), *sizes)


def shortlist(graph: Graph) -> tuple[Pairs, int]:
    """Every non-link of a small graph. Else the nearest partners of the best-linked nodes, and the count of those."""
    if count_non_links(graph, with_absent=True) <= SHORTLIST:
        return graph.pairs_of(every_non_link(graph)), 0
    if graph.num_relations:
        near = near_pairs(graph)
        return graph.pairs_of(_spread(near.keys[near.is_top], SHORTLIST)), graph.num_nodes
    simple, budget = graph.simple(), SHORTLIST // 3 if graph.directed else SHORTLIST
    owners = np.argsort(-simple.degree, kind="stable")[: budget // _FEWEST_PARTNERS]
    quota = np.zeros(graph.num_nodes, np.int64)
    quota[owners] = min(budget // len(owners), graph.num_nodes)
    indptr, partners = nearby_nodes(graph, quota, np.empty((graph.num_nodes, 0), np.int64))
    ends = np.column_stack([np.repeat(np.arange(graph.num_nodes), np.diff(indptr)), partners])
    if graph.directed:  # both ways, and the ways back along links
        ends = np.vstack([ends, _spread(simple.links.array(), budget // 2)])
        ends = np.vstack([ends, ends[:, ::-1]])
    pairs = Pairs.from_array(ends)
    keys = distinct_keys(graph.keys(pairs)[~graph.contains(pairs)])
    return graph.pairs_of(keys), len(owners)


def _spread(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: len(rows) // most + 1]
