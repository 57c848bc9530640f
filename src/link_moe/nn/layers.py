"""Small layers."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.data.batches import drawn_seed
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.graph.kernels.hashing import fill_dropout_mask
from link_moe.graph.sparse import Pattern, SparseMatrix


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


class Committee(nn.Module):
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
