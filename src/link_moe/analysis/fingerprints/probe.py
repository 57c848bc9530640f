"""The quick model that is trained once for each perturbation."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from link_moe.graph import Budget, Graph, GraphShape, Pairs
from link_moe.graph.kernels.rows import row_dots, unit_rows
from link_moe.heuristics.content import smoothed
from link_moe.heuristics.scores import Heuristics
from link_moe.metrics import AUROC
from link_moe.nn.layers import Dropout, EndProduct, Standardise, mlp

_BUDGET = Budget(katz_steps=4, ppr_tolerance=1e-3)
_WIDTH, _DROPOUT, _LEARNING_RATE, _WEIGHT_DECAY = 16, 0.5, 0.02, 0.1
_MOST_EPOCHS, _PATIENCE = 40, 8


@dataclass(frozen=True)
class Examples:
    """Labelled pairs, with all that the probe reads of their graph. `pairs` index the rows of `nodes`."""

    nodes: Tensor  # [n, 2F]
    pairs: Pairs
    evidence: Tensor  # [P, C]
    is_link: Tensor  # [P]

    @classmethod
    def of(cls, graph: Graph, links: Pairs, non_links: Pairs) -> "Examples":
        pairs = Pairs.concat(links, non_links)
        x = graph.x.numpy() if graph.num_features else np.ones((graph.num_nodes, 1), np.float32)
        x = x - x.mean(axis=0)
        x /= np.sqrt(np.square(x).sum(axis=1).mean()) or 1
        around = np.asarray(smoothed(graph.simple(), x, 2))
        own, spread = unit_rows(x), unit_rows(around)
        across = row_dots(own, spread, pairs) + row_dots(spread, own, pairs)
        distance = np.log(np.square(x[pairs.source.numpy()] - x[pairs.target.numpy()]).sum(axis=1) + 1e-2)
        columns = [row_dots(own, own, pairs), row_dots(spread, spread, pairs), across, distance]
        evidence = np.column_stack([Heuristics(graph, pairs, _BUDGET).table(), *columns])
        used, rows = np.unique(pairs.array(), return_inverse=True)
        return cls(
            torch.tensor(np.hstack([x[used], around[used]])).float(),
            Pairs.from_array(rows.reshape(-1, 2)),
            torch.tensor(evidence).float(),
            torch.arange(len(pairs)) < len(links),
        )


class Probe(nn.Module):
    """Reads structure through the heuristics, and features through their similarity and a learned product.

        H = [X, S²X] W,   logit(u, v) = MLP([heuristics(u, v), similarities(u, v), h_u * h_v])

    No weight belongs to a node, since such weights would keep what a perturbation takes away.
    """

    def __init__(self, shape: GraphShape, examples: list[Examples]) -> None:
        super().__init__()
        self.standardise = Standardise(examples[0].evidence.shape[1])
        self.standardise.fit(*(each.evidence for each in examples))
        self.encode = nn.Sequential(Dropout(_DROPOUT), nn.Linear(examples[0].nodes.shape[1], _WIDTH))
        self.product = EndProduct(shape, _WIDTH)
        self.head = mlp([examples[0].evidence.shape[1] + _WIDTH, 2 * _WIDTH, 1])

    def forward(self, examples: Examples) -> Tensor:
        product = self.product(self.encode(examples.nodes), examples.pairs)
        return self.head(torch.cat([self.standardise(examples.evidence), product], dim=1)).squeeze(1)

    @torch.no_grad()
    def auroc(self, examples: Examples) -> float:
        # Some CPUs round a product's last rows differently. Rounding away the extra bits keeps equal pairs tied.
        precise = replace(examples, nodes=examples.nodes.double(), evidence=examples.evidence.double())
        logits = deepcopy(self).double().eval()(precise).float().double()
        return float(AUROC().of(logits[examples.is_link], logits[~examples.is_link]))


def trained_probe(shape: GraphShape, folds: list[Examples], valid: Examples, seed: int) -> Probe:
    """With the weights of the epoch of the best validation AUROC."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        probe = Probe(shape, folds)
        optimiser = torch.optim.AdamW(probe.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
        best, best_epoch, weights = -1.0, 0, {}
        for epoch in range(_MOST_EPOCHS):
            probe.train()
            for fold in folds:
                optimiser.zero_grad()
                binary_cross_entropy_with_logits(probe(fold), fold.is_link.float()).backward()
                optimiser.step()
            if (auroc := probe.auroc(valid)) > best:
                best, best_epoch = auroc, epoch
                weights = {name: tensor.clone() for name, tensor in probe.state_dict().items()}
            elif epoch - best_epoch >= _PATIENCE:
                break
    probe.load_state_dict(weights)
    return probe
