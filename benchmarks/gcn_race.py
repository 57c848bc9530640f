"""A training epoch of `gcn` beside PyG's usual `edge_index` loop: the same model, batches, masking and optimiser."""

from dataclasses import asdict

import numpy as np
import torch
from torch import nn
from torch.nn.functional import softplus
from torch_geometric.nn import GCNConv

from benchmarks.trials import Race
from link_moe import Pairs
from link_moe.experts.gcn import GCN
from link_moe.nn.layers import FeatureLinear


class PygGCN(nn.Module):
    """The default `gcn`, one convolution and an MLP over h_u * h_v, from the layers of PyG and torch."""

    def __init__(self, expert, graph, borrows_input):
        super().__init__()
        width, self.borrows_input = expert.hidden_dim, borrows_input
        self.convolution = GCNConv(graph.num_features, width)
        if borrows_input:
            self.x, self.convolution.lin = graph.features.operand(graph.device), nn.Identity()
            self.input = FeatureLinear(graph.num_features, width, expert.input_dropout.p, bias=False)
        else:
            self.x, self.input = graph.x, nn.Dropout(expert.input_dropout.p)
        layers = []
        for _ in range(expert.decoder_layers - 1):
            layers += [nn.Linear(width, width), nn.ReLU(), nn.Dropout(expert.dropout.p)]
        self.decoder = nn.Sequential(*layers, nn.Linear(width, 1))

    def copy_weights(self, expert):
        weight = expert.convolutions.input.project.weight
        (self.input.weight if self.borrows_input else self.convolution.lin.weight.T).copy_(weight)
        self.convolution.bias.copy_(expert.convolutions.biases[0])
        self.decoder.load_state_dict(expert.decoder.state_dict())

    def forward(self, links, hidden, pairs):
        keep = torch.ones(links.shape[1], dtype=torch.bool)
        keep[hidden] = False
        kept = links[:, keep]
        h = self.convolution(self.input(self.x), torch.cat([kept, kept.flip(0)], dim=1))
        return self.decoder(h[pairs.source] * h[pairs.target]).squeeze(-1)


def beside_pyg(graph):
    """PyG's datasets hold dense features. The second race lends it link-moe's layer for sparse ones."""
    yield _race(graph, "PyG's `edge_index` loop", borrows_input=False)
    yield _race(graph, "the same, with link-moe's input layer", borrows_input=True)


def _race(graph, beside, borrows_input):
    expert = GCN()
    expert.construct(asdict(graph.shape))
    peer, links = PygGCN(expert, graph, borrows_input), torch.stack([graph.links.source, graph.links.target])
    our_optimizer, peer_optimizer = expert.configure_optimizers(), torch.optim.Adam(peer.parameters(), expert.lr)

    def batches():
        return expert.training_batches(graph, np.random.default_rng(0))

    # The peer gets its batches ready made, while link-moe draws them on the clock.
    keys = graph.keys(graph.links)
    steps = [
        (torch.from_numpy(keys.searchsorted(graph.keys(positives))), Pairs.concat(positives, negatives))
        for _, positives, negatives in batches()
    ]

    def our_epoch():
        for batch in batches():
            our_optimizer.zero_grad()
            expert.loss(*expert.training_logits(batch)).backward()
            expert.on_before_optimizer_step(our_optimizer)
            our_optimizer.step()

    def peer_epoch():
        for hidden, pairs in steps:
            peer_optimizer.zero_grad()
            positive, negative = peer(links, hidden, pairs).chunk(2)
            (softplus(-positive).mean() + softplus(negative).mean()).backward()
            nn.utils.clip_grad_norm_(peer.parameters(), expert.clip_norm)
            peer_optimizer.step()

    @torch.no_grad()
    def check(*_):
        """Dropout makes their weights drift apart, so they are compared with equal weights and no dropout."""
        peer.copy_weights(expert)
        ours = torch.cat(expert.eval().training_logits(next(iter(batches()))))
        torch.testing.assert_close(ours, peer.eval()(links, *steps[0]), rtol=1e-3, atol=1e-4)
        expert.train()
        peer.train()

    return Race("A `gcn` training epoch on `coauthor_cs`", beside, 2, 4, our_epoch, peer_epoch, check)
