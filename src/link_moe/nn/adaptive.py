"""A network over pair features that fits itself to a graph from a few hidden links, with no gradient descent."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from link_moe.nn.layers import Ensemble, Standardise

MEMBERS, WIDTH, REACH = 2, 64, 8.0
_SIGNALS, _SIZES, _CONTEXT = 6, 4, 16
_FEW_LINKS, _TAIL = 20, 0.02


class Context(NamedTuple):
    """How well each column finds a graph's hidden links, [..., F, 6], and that graph's sizes, [..., 4]."""

    signals: Tensor
    sizes: Tensor

    @classmethod
    def of(cls, links: Tensor, non_links: Tensor, nodes: int, num_links: int, odds: float, sided: bool) -> "Context":
        """From standardised rows. What a few links say is shrunk toward nothing."""
        rising, found = non_links.T.contiguous().sort().values, links.T.contiguous()
        rank = sum(torch.searchsorted(rising, found, right=right) for right in (False, True)) / (2 * len(non_links))
        assert isinstance(rank, Tensor)
        trust, usual = len(links) / (len(links) + _FEW_LINKS), non_links.mean(dim=0)
        tails = [
            (trust * tail.float().mean(dim=1) + _TAIL).log() / 2 + 1.5 for tail in (rank > 1 - _TAIL, rank < _TAIL)
        ]
        lead, spread = links.mean(dim=0) - usual, non_links.std(dim=0, correction=0)
        signals = [trust * lead, usual, spread, 4 * trust * (rank.mean(dim=1) - 0.5), *tails]
        sizes = [math.log(nodes) / 2 - 3, math.log(num_links) / 2 - 4, math.log(odds) / 2 - 3, float(sided)]
        # The corpus has no graph beyond these bounds.
        return cls(torch.stack(signals, dim=1), torch.tensor(sizes).clamp(-3, 2.5))


class AdaptiveNetwork(nn.Module):
    """An ensemble of MLPs whose weights follow from a `Context`.

    One small network, which all columns share, turns a column's signals into its gain and its shift. The sizes set
    the biases and the gains of the last layer.
    """

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.standardise = Standardise(columns)
        self.weights = Ensemble(MEMBERS, [columns, WIDTH, WIDTH]).weights
        self.identity = nn.Parameter(torch.zeros(columns, _CONTEXT))
        self.read_signals, self.by_column = nn.Linear(_SIGNALS, _CONTEXT), nn.Linear(_CONTEXT, 2 * MEMBERS)
        self.read_sizes, self.by_graph = nn.Linear(_SIZES, _CONTEXT), nn.Linear(_CONTEXT, MEMBERS * (3 * WIDTH + 1))
        for values in (*self.by_column.parameters(), *self.by_graph.parameters()):
            nn.init.zeros_(values)

    def standard(self, rows: Tensor) -> Tensor:
        return self.standardise(rows).clamp_(-REACH, REACH)

    def layers(self, context: Context) -> list[tuple[Tensor, Tensor]]:
        """Each layer's weights [..., members, in, out] and biases [..., members, 1, out], for standardised rows."""
        gain, shift = self.by_column((self.read_signals(context.signals) + self.identity).tanh()).mT.chunk(2, dim=-2)
        sizes = dropout(self.read_sizes(context.sizes).tanh(), 0.1, self.training)
        *biases, last_gain, last_bias = self.by_graph(sizes).unflatten(-1, (MEMBERS, 1, -1)).split(WIDTH, dim=-1)
        first = self.weights[0] * (1 + gain[..., None])
        return [
            (first, biases[0] + shift[..., None, :] @ first),
            (self.weights[1], biases[1]),
            (self.weights[2] * (1 + last_gain.mT), last_bias),
        ]

    def forward(self, rows: Tensor, context: Context) -> Tensor:
        """From standardised rows [graphs, P, F] to log-odds at even odds, [graphs, members, P]."""
        h = rows[:, None]
        for depth, (weight, bias) in enumerate(self.layers(context)):
            h = (h.relu() if depth else h) @ weight + bias
        return h[..., 0]

    @torch.no_grad()
    def write_into(self, ensemble: Ensemble, context: Context, standardise: Standardise, columns: list[int]) -> None:
        """Make `ensemble` compute the same from these `columns` of rows that `standardise` has scaled."""
        (first, bias), *rest = self.layers(context)
        scale, shift = (
            standardise.spread[columns] / self.standardise.spread,
            self.standardise(standardise.mean[columns]),
        )
        wide = torch.zeros_like(ensemble.weights[0])
        wide[:, columns] = first * scale[:, None]
        for depth, (weight, offset) in enumerate([(wide, bias + shift[None] @ first), *rest]):
            ensemble.weights[depth].copy_(weight)
            ensemble.biases[depth].copy_(offset)
