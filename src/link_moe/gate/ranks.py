"""Where an expert puts a pair among the best candidates of each of its ends."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.graph import Graph, Pairs
from link_moe.heuristics.candidates import near_pairs

RANKS_VERSION = 1  # raise it with any change to what `with_ranks` makes of stored thresholds
_PLACES, _MOST_PER_NODE, _MOST_PAIRS = np.array([0, 1, 3, 7]), 8, 250_000
MOST_RANKED_NODES = 2 * _MOST_PAIRS  # of more nodes, most would have no candidate among the reference pairs
_SOFTNESS = 0.1  # in logits. With a hard count, a rounding error could move a candidate past itself.


def reference_pairs(graph: Graph) -> Pairs:
    """The top candidates of every node, or an even share of them. They depend on no expert."""
    near = near_pairs(graph)
    keys = near.keys[near.is_top]
    count = min(len(keys), _MOST_PER_NODE * graph.num_nodes, _MOST_PAIRS)
    return graph.pairs_of(keys[np.linspace(0, len(keys), count, endpoint=False).astype(int)])


def thresholds_of(graph: Graph, reference: GateInputs) -> np.ndarray:
    """[nodes, M, 4]: each expert's logit for the first, second, fourth and eighth best of a node's candidates."""
    owner, logits = np.concatenate(_owners(graph, reference.pairs)), reference.logits.numpy()
    sizes = np.bincount(owner, minlength=graph.num_nodes * (1 + graph.directed))
    is_there, places = sizes[:, None] > _PLACES, (sizes.cumsum() - sizes)[:, None] + _PLACES
    found = np.full((logits.shape[1], len(sizes), len(_PLACES)), -np.inf, np.float32)
    for table, column in zip(found, logits.T, strict=True):
        both = np.tile(column, 2)
        table[is_there] = both[np.lexsort((-both, owner))[places[is_there]]]
    return np.ascontiguousarray(found.swapaxes(0, 1))


def with_ranks(graph: Graph, inputs: GateInputs, thresholds: np.ndarray) -> GateInputs:
    """A rank is the number of thresholds above the logit, so about the binary logarithm of its place, up to 4."""
    ranks, owners = torch.empty(*inputs.logits.shape, 2), torch.from_numpy(np.stack(_owners(graph, inputs.pairs), 1))
    for rows in (slice(start, start + 4096) for start in range(0, len(inputs), 4096)):
        gaps = torch.from_numpy(thresholds)[owners[rows]].sub_(inputs.logits[rows].float()[:, None, :, None])
        ranks[rows] = gaps.div_(_SOFTNESS).clamp_(-20, 20).sigmoid_().sum(dim=3).transpose(1, 2)
    if not graph.directed and graph.side is None:  # nothing tells the two ends apart
        ranks = torch.stack([torch.minimum(*ranks.unbind(2)), torch.maximum(*ranks.unbind(2))], dim=2)
    return replace(inputs, ranks=ranks)


def ranked(graph: Graph, inputs: GateInputs, thresholds: Mapping[str, np.ndarray]) -> GateInputs:
    """With ranks, if there are `thresholds` under the digest of the graph."""
    found = thresholds.get(graph.digest)
    return inputs if found is None else with_ranks(graph, inputs, found)


def ranked_set(cached: CachedSet, thresholds: Mapping[str, np.ndarray]) -> CachedSet:
    return replace(cached, inputs=ranked(cached.ranking_set.graph, cached.inputs, thresholds))


def _owners(graph: Graph, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """In a directed graph a node has one list as a source and another as a target."""
    source, target = pairs.ends()
    if graph.directed:
        return source, graph.num_nodes + target
    is_turned = source > target if graph.side is None else graph.side.cpu().numpy()[source]
    return np.where(is_turned, target, source), np.where(is_turned, source, target)
