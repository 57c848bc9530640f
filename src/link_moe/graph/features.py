"""Node features, kept sparse where most of them are zero."""

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from link_moe.digests import digest
from link_moe.graph.sparse import SparseMatrix

Matrix: TypeAlias = np.ndarray | sparse.csr_array

_SPARSE_BELOW = 0.25


class Features:
    """A float32 matrix [N, F]. Its storage follows from `dense` or from its values, never from their form."""

    def __init__(self, values: Any, dense: bool | None = None) -> None:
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
            self.matrix = np.array(values.toarray() if is_sparse else values, dtype=np.float32, order="C")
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
