"""A CSR matrix that multiplies dense tensors, quickly in both passes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where the entries of a CSR matrix are. Matrices that share one also share its transpose."""

    indptr: np.ndarray
    indices: np.ndarray
    num_columns: int
    device: torch.device

    @cached_property
    def tensors(self) -> tuple[Tensor, Tensor]:
        return (
            torch.tensor(self.indptr, dtype=torch.long, device=self.device),
            torch.tensor(self.indices, dtype=torch.long, device=self.device),
        )

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        """The pattern of the transpose, and the place that each of its entries has here."""
        shape = (len(self.indptr) - 1, self.num_columns)
        places = sparse.csr_array((np.arange(len(self.indices)), self.indices, self.indptr), shape).tocsc()
        pattern = Pattern(places.indptr, places.indices, shape[0], self.device)
        return pattern, torch.from_numpy(places.data).to(self.device)


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """`matrix @ dense` passes gradients to `dense` alone: the values are constants."""

    pattern: Pattern
    values: Tensor

    @classmethod
    def from_scipy(cls, matrix: sparse.csr_array, device: torch.device) -> "SparseMatrix":
        pattern = Pattern(matrix.indptr, matrix.indices, matrix.shape[1], device)
        return cls(pattern, torch.tensor(matrix.data, dtype=torch.float32, device=device))

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(dense, self)

    def transpose(self) -> "SparseMatrix":
        pattern, places = self.pattern.transposed
        return SparseMatrix(pattern, self.values[places])


class _Product(torch.autograd.Function):
    """The backward pass is a product by rows too, which needs no scatter and is deterministic."""

    @staticmethod
    def forward(context: Any, dense: Tensor, matrix: SparseMatrix) -> Tensor:
        context.matrix = matrix
        indptr, indices = matrix.pattern.tensors
        weights = matrix.values.to(dense.dtype)
        table = dense.detach().contiguous()
        return embedding_bag(indices, table, indptr[:-1], mode="sum", per_sample_weights=weights)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.matrix.transpose() @ gradients[0], None
