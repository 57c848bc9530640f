"""Small layers that several experts share."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import elu, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.graph.features import Pattern, SparseMatrix
from link_moe.kernels.compiling import drawn_seed, fill_dropout_mask, runs_within
from link_moe.kernels.sets import NodeSets


def mlp(widths: list[int], dropout: float = 0.0) -> nn.Sequential:
    """Linear layers, with ReLU and dropout between them and nothing after the last."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True), Dropout(dropout)]
    return nn.Sequential(*layers[:-2])


def rows_of(h: Tensor, rows: Tensor | np.ndarray) -> Tensor:
    """`h[rows]`, with a gradient that is deterministic."""
    return h.index_select(0, rows if isinstance(rows, Tensor) else torch.tensor(rows, device=h.device).long())


def hadamard(h: Tensor, pairs: Pairs) -> Tensor:
    """h_u * h_v, [P, H]."""
    return rows_of(h, pairs.source) * rows_of(h, pairs.target)


class EndProduct(nn.Module):
    """h_u * h_v, [P, H]. On a directed graph h_u * (h_v + W h_v), so that a pair differs from its reverse."""

    def __init__(self, shape: GraphShape, width: int) -> None:
        super().__init__()
        self.turn = nn.Linear(width, width, bias=False) if shape.directed else None

    def forward(self, h: Tensor, pairs: Pairs) -> Tensor:
        return rows_of(h, pairs.source) * self.as_target(rows_of(h, pairs.target))

    def as_target(self, h: Tensor) -> Tensor:
        return h if self.turn is None else h + self.turn(h)


class Dropout(nn.Dropout):
    """`nn.Dropout`, with a mask that is quicker to draw on a CPU."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p in (0, 1) or input.device.type != "cpu":
            return super().forward(input)
        mask = torch.empty(input.shape, dtype=torch.float32)
        fill_dropout_mask(mask.numpy().reshape(-1), self.p, drawn_seed())
        return input * mask.to(input.dtype)


class FeatureLinear(nn.Module):
    """dropout(X) W + b for a dense or a sparse X. The cost follows the entries that are not zero."""

    def __init__(self, num_features: int, width: int, dropout: float = 0.0, bias: bool = True) -> None:
        super().__init__()
        bound = 1 / math.sqrt(num_features)
        self.weight = nn.Parameter(torch.empty(num_features, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(width)) if bias else None
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor | SparseMatrix) -> Tensor:
        x = self.dropout(x) if isinstance(x, Tensor) else self._dropped(x)
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias

    def _dropped(self, x: SparseMatrix) -> SparseMatrix:
        """Where dropout zeroes most entries, removing them costs less than multiplying by them."""
        pattern, values = x.pattern, self.dropout(x.values)
        if not self.training or self.dropout.p < 0.5 or values.device.type != "cpu" or values.requires_grad:
            return SparseMatrix(pattern, values)
        kept = np.flatnonzero((values != 0).numpy())
        rest = Pattern(kept.searchsorted(pattern.indptr), pattern.indices[kept], pattern.num_columns, pattern.device)
        return SparseMatrix(rest, rows_of(values, torch.from_numpy(kept)))


class NodeInput(nn.Module):
    """Each node's first vector, [N, H]: its projected features or, without features, a learned row."""

    def __init__(self, shape: GraphShape, width: int, dropout: float = 0.0, bias: bool = True) -> None:
        super().__init__()
        if shape.num_features:
            self.project = FeatureLinear(shape.num_features, width, dropout, bias)
        else:
            self.table = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape.num_nodes, width)))

    def forward(self, graph: Graph) -> Tensor:
        return self.table if graph.features is None else self.project(graph.features.operand(graph.device))


class Ensemble(nn.Module):
    """Several MLPs with one output each, run as one batched product: [P, F] -> [members, P]."""

    def __init__(self, members: int, widths: list[int]) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise([*widths, 1]):
            bound = 1 / math.sqrt(inputs)
            self.weights.append(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
            self.biases.append(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, rows: Tensor) -> Tensor:
        h = rows.expand(len(self.weights[0]), -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            h = torch.baddbmm(bias, h.relu_() if depth else h, weight)
        return h.squeeze(-1)


class Standardise(nn.Module):
    """Centres and scales columns by statistics that are fitted once and saved with the weights."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, *classes: Tensor) -> None:
        """Each class counts equally, or a column that is 0 for nearly all negatives would explode."""
        mean = torch.stack([rows.double().mean(dim=0) for rows in classes]).mean(dim=0)
        spread = torch.stack([(rows - mean).square().mean(dim=0) for rows in classes]).mean(dim=0).sqrt()
        self.mean.copy_(mean)
        self.spread.copy_(torch.where(spread > 1e-6 * mean.abs(), spread, 1.0))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.spread


class GlobalAttention(nn.Module):
    """Multi-head attention, [N, H] to [N, H], which never stores an N by N matrix.

    Softmax attention takes time in N^2. `linear` attention takes time in N, since its kernel is
    phi(q) . phi(k) with phi = elu + 1 (Katharopoulos et al. 2020, arXiv:2006.16236).
    """

    def __init__(self, width: int, num_heads: int, linear: bool) -> None:
        super().__init__()
        self.num_heads, self.linear = num_heads, linear
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)

    def forward(self, h: Tensor) -> Tensor:
        query, key, value = self.project(h).view(len(h), 3, 1, self.num_heads, -1).permute(1, 2, 3, 0, 4)
        if self.linear:
            query, key = elu(query) + 1, elu(key) + 1
            total = query @ key.mean(dim=2, keepdim=True).mT
            mixed = query @ (key.mT @ value / len(h)) / total.clamp(min=torch.finfo(h.dtype).tiny)
        else:
            mixed = scaled_dot_product_attention(query, key, value)
        return self.merge(mixed[0].transpose(0, 1).flatten(1))


def sum_over(sets: NodeSets, h: Tensor, weights: Tensor | None = None) -> Tensor:
    """[P, H]: each set's sum of h_w, times the weight of each member if those are given."""
    weights = h.new_ones(len(sets.members)) if weights is None else weights
    return SparseMatrix(Pattern(sets.indptr, sets.members, len(h), h.device), weights) @ h


def sum_mapped_over(sets: NodeSets, h: Tensor, transform: Callable[[Tensor], Tensor]) -> Tensor:
    """`sum_over(sets, transform(h))`, transforming only the nodes that are in some set."""
    used = np.zeros(len(h), dtype=bool)
    used[sets.members] = True
    rows = rows_of(h, np.flatnonzero(used))
    return sum_over(NodeSets(sets.indptr, (used.cumsum() - 1)[sets.members]), transform(rows))


def in_pieces(compute: Callable[[Pairs], Tensor], pairs: Pairs, sizes: np.ndarray, limit: int) -> Tensor:
    """`compute(pairs)`, on runs of pairs whose `sizes` add up to at most `limit` and one pair more."""
    runs = [pairs[torch.from_numpy(rows)] for rows in runs_within(sizes, limit)]
    return one_at_a_time([partial(compute, run) for run in runs], pairs.source.device)


def one_at_a_time(pieces: list[Callable[[], Tensor]], device: torch.device) -> Tensor:
    """Their results, joined. With several, the backward pass computes each again, so that only one is held."""
    if len(pieces) == 1 or not torch.is_grad_enabled():
        return torch.cat([piece() for piece in pieces])
    # `checkpoint` replays a GPU's dropout only if a tensor on that GPU is among the arguments.
    marker = torch.empty(0, device=device)
    return torch.cat([checkpoint(lambda piece, _: piece(), piece, marker, use_reentrant=False) for piece in pieces])
