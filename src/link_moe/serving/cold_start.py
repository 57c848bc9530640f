"""How well the mixture finds the links of a node that has features and no links."""

from dataclasses import replace
from typing import Any

import numpy as np

from link_moe.graph import Pairs
from link_moe.serving.list_metrics import is_listable
from link_moe.serving.lists import ROWS_PER_USER
from link_moe.serving.predictor import Predictor
from link_moe.serving.session import Session
from link_moe.tasks.space import PairSpace
from link_moe.tasks.split import Split, held_out_links

COLD_RECALL = f"cold_recall@{ROWS_PER_USER}"
_MOST_NODES, _FEWEST_NODES, _MOST_PAIRS = 100, 10, 600_000


def has_cold_nodes(split: Split) -> bool:
    known = split.served.known
    is_possible = known.features is not None and not (known.num_relations or known.shape.timed) and is_listable(split)
    return is_possible and not known.simple().degree.all() and known.num_nodes * _FEWEST_NODES <= 2 * _MOST_PAIRS


def measure_cold_start(predictor: Predictor, split: Split) -> dict[str, Any]:
    """Some nodes that have test links lose all their others. Only the test links count, since none was learned from.

    So each node's list leaves out its training and validation links. Experts that cannot score unseen nodes stay out.
    """
    graph, tested, rng = split.graph, held_out_links(split.sets, "test"), np.random.default_rng(0)
    ends = np.unique(tested.ends())
    if graph.side is not None:  # of the sides that have such nodes
        side = graph.side.numpy()
        ends = ends[np.isin(side[ends], side[split.served.known.degree == 0])]
    count = np.clip(_MOST_PAIRS // graph.num_nodes, _FEWEST_NODES, _MOST_NODES)
    nodes = rng.permutation(ends)[: min(count, graph.num_nodes // 20 + 1)]
    rest = graph.without(graph.links[np.isin(graph.links.ends(), nodes).any(axis=0)])
    pairs = Pairs.from_array(np.column_stack(PairSpace(graph).reach_of(nodes)))
    pairs = pairs[rng.permutation(np.flatnonzero(PairSpace(split.seen).allows(pairs)))]  # so that ties fall at random
    is_link, owner = np.isin(graph.keys(pairs), graph.keys(tested)), pairs.ends()[0]
    if not (is_link.any() and rest.num_links):
        return {"metrics": {}, "nodes": 0}
    unable = [name for name, expert in predictor.experts.items() if not expert._scores_unseen_nodes]
    predictor = replace(predictor, left_out=unable)
    scores = predictor.by_model(Session(predictor, replace(split.served, graph=rest)).score(pairs))
    lists = [rows for rows in (np.flatnonzero(owner == node) for node in nodes) if is_link[rows].any()]

    def recall(values: np.ndarray, rows: np.ndarray) -> float:
        return is_link[rows[np.argsort(-values[rows], kind="stable")[:ROWS_PER_USER]]].sum() / is_link[rows].sum()

    found = {
        model: {COLD_RECALL: float(np.mean([recall(values, rows) for rows in lists]))}
        for model, values in scores.items()
    }
    return {"metrics": found, "nodes": len(lists)}
