"""Node features, kept sparse where most of them are zero, and the quick product of a sparse matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

from link_moe.digests import digest


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where the entries of a CSR matrix are. Matrices that share one also share its transpose."""

    indptr: np.ndarray
    indices: np.ndarray
    num_columns: int
    device: torch.device

    @cached_property
    def tensors(self) -> tuple[Tensor, Tensor]:
        return _sent(self.indptr, torch.long, self.device), _sent(self.indices, torch.long, self.device)

    @cached_property
    def rows(self) -> Tensor:
        """The row of each entry."""
        return _sent(np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr)), torch.long, self.device)

    @property
    def columns(self) -> Tensor:
        return self.tensors[1]

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        """The pattern of the transpose, and the place that each of its entries has here."""
        shape = (len(self.indptr) - 1, self.num_columns)
        places = sparse.csr_array((np.arange(len(self.indices)), self.indices, self.indptr), shape).tocsc()
        pattern = Pattern(places.indptr, places.indices, shape[0], self.device)
        return pattern, _sent(places.data, torch.long, self.device)


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """`matrix @ dense` passes gradients to both, and never holds a vector for each entry.

    It works in full precision also where training is mixed, since a hub's row adds up thousands of terms.
    """

    pattern: Pattern
    values: Tensor

    @classmethod
    def from_scipy(cls, matrix: sparse.csr_array, device: torch.device) -> "SparseMatrix":
        pattern = Pattern(matrix.indptr, matrix.indices, matrix.shape[1], device)
        return cls(pattern, _sent(matrix.data, torch.float32, device))

    def row_softmax(self) -> "SparseMatrix":
        """Over the entries that each row has."""
        values = at_least_float32(self.values)
        rows, zeros = self.pattern.rows, values.new_zeros(len(self.pattern.indptr) - 1)
        peak = zeros.scatter_reduce(0, rows, values.detach(), "amax", include_self=False)
        powers = (values - peak[rows]).exp()
        return SparseMatrix(self.pattern, powers / zeros.index_add(0, rows, powers).index_select(0, rows))

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(at_least_float32(dense), self.values, self.pattern)


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _sent(array: np.ndarray, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A copy that does not wait for the work that is queued on the device."""
    return torch.tensor(array, dtype=dtype).to(device, non_blocking=True)


class _Product(torch.autograd.Function):
    """The backward pass is a product by rows too, which needs no scatter and is deterministic."""

    @staticmethod
    def forward(context: Any, dense: Tensor, values: Tensor, pattern: Pattern) -> Tensor:
        context.pattern = pattern
        context.save_for_backward(dense if values.requires_grad else None, values)
        return _product(pattern, values.detach(), dense)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (dense, values), for_dense, for_values = context.saved_tensors, None, None
        if context.needs_input_grad[0]:
            transposed, places = context.pattern.transposed
            for_dense = _product(transposed, values.detach().index_select(0, places), gradients[0])
        if context.needs_input_grad[1]:
            with torch.enable_grad():
                values = values.detach().requires_grad_()
                [for_values] = torch.autograd.grad(_product(context.pattern, values, dense), values, gradients[0])
        return for_dense, for_values, None


def _product(pattern: Pattern, values: Tensor, dense: Tensor) -> Tensor:
    indptr, indices = pattern.tensors
    table = dense.detach().contiguous()
    return embedding_bag(indices, table, indptr[:-1], mode="sum", per_sample_weights=values.to(dense.dtype))


Matrix: TypeAlias = np.ndarray | sparse.csr_array

_SPARSE_BELOW = 0.25


class Features:
    """A float32 matrix [N, F]. Its storage follows from `dense` or from its values, never from their form."""

    def __init__(self, values: Any, dense: bool | None = None, copy: bool = True) -> None:
        if isinstance(values, Tensor):
            values = values.detach().cpu().to_dense().numpy()
        if values.ndim != 2:
            raise ValueError(f"Features need shape [N, F], but got {list(values.shape)}.")
        is_sparse = sparse.issparse(values)
        filled = values.count_nonzero() if is_sparse else np.count_nonzero(values)
        self.matrix: Matrix
        if filled < _SPARSE_BELOW * values.shape[0] * values.shape[1] if dense is None else not dense:
            rows = sparse.csr_array(values, dtype=np.float32, copy=True)
            rows.sum_duplicates()
            rows.eliminate_zeros()
            self.matrix = rows
        else:
            values = values.toarray() if is_sparse else values
            self.matrix = np.array(values, dtype=np.float32, order="C", copy=copy or None)
        self._operands: dict[torch.device, Tensor | SparseMatrix] = {}
        self._dense: dict[torch.device, Tensor] = {}

    def operand(self, device: torch.device) -> Tensor | SparseMatrix:
        """The quickest left side for `features @ weights`."""
        if device not in self._operands:
            is_dense = isinstance(self.matrix, np.ndarray)
            self._operands[device] = self.dense(device) if is_dense else SparseMatrix.from_scipy(self.matrix, device)
        return self._operands[device]

    def dense(self, device: torch.device) -> Tensor:
        if device not in self._dense:
            matrix = self.matrix if isinstance(self.matrix, np.ndarray) else self.matrix.toarray()
            self._dense[device] = torch.from_numpy(matrix).to(device)
        return self._dense[device]

    @cached_property
    def widest_row(self) -> int:
        """The most values that are stored for one node."""
        if isinstance(self.matrix, np.ndarray):
            return int(self.matrix.shape[1])
        return int(np.diff(self.matrix.indptr).max(initial=0))

    @cached_property
    def digest(self) -> str:
        if isinstance(self.matrix, np.ndarray):
            return digest(self.matrix)
        rows = self.matrix
        shape = [int(size) for size in rows.shape]
        return digest(shape, rows.indptr.astype(np.int64), rows.indices.astype(np.int64), rows.data)
