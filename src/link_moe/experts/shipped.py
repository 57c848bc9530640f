"""The network that comes with link-moe, and what it reads. `docs/pretrained.md` is its model card."""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from link_moe.arrays import read_arrays
from link_moe.graph import Graph
from link_moe.heuristics.pair_features import PairFeatures
from link_moe.heuristics.resemblance import Resemblance
from link_moe.heuristics.structure import Structure
from link_moe.nn.adaptive import AdaptiveNetwork, Context
from link_moe.tasks.space import PairSpace

WEIGHTS = Path(__file__).with_name("shipped.npz")
BLOCKS = (Structure, Resemblance)
COLUMNS = PairFeatures([kind() for kind in BLOCKS]).columns
_MOST_ROWS = 6500
_MOST_ODDS = 3000  # beyond it, a few far non-links would outweigh all the rest


@cache
def shipped_network() -> AdaptiveNetwork:
    with torch.random.fork_rng(devices=[]):
        network = AdaptiveNetwork(len(COLUMNS))
    network.load_state_dict({name: torch.from_numpy(values) for name, values in read_arrays(WEIGHTS).items()})
    return network.requires_grad_(False).eval()


def context_of(network: AdaptiveNetwork, graph: Graph, links: Tensor, non_links: Tensor) -> Context:
    """From the `COLUMNS` of some links that were hidden from the graph, and of some of its non-links."""
    sizes = graph.num_nodes, graph.num_links, _real_odds(graph), graph.side is not None
    links, non_links = (network.standard(rows[:: -(-len(rows) // _MOST_ROWS)]) for rows in (links, non_links))
    return Context.of(links, non_links, *sizes)


def odds_for(graph: Graph) -> float:
    """How many non-links a link competes with in the loss."""
    return min(_real_odds(graph), _MOST_ODDS)


def _real_odds(graph: Graph) -> float:
    """With a tenth of the links hidden."""
    return max(10 * PairSpace(graph).count() / graph.num_links, 1)
