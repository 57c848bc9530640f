"""Scaling, summing and multiplying the rows of a matrix that has one for each node."""

import numpy as np
from scipy import sparse

from link_moe.device import products as on_device
from link_moe.device.current import device_for
from link_moe.graph import Pairs
from link_moe.graph.features import Matrix
from link_moe.kernels.compiling import Ends, checked_ends, in_parallel, kernel, prefetch, summing_kernel
from link_moe.kernels.neighbours import Groups, group_at

_VALUES_AT_ONCE, _VALUES_IN_CACHE = 2**18, 2**22
_AHEAD = 12  # entries between asking for a row and reading it
_COMPACT_ONE = 2**15 - 1
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # of a CSR matrix: `indptr`, `indices` and `data`


def unit_rows(matrix: Matrix) -> Matrix:
    """Each row scaled to length 1. A row of zeros stays so."""
    is_dense = isinstance(matrix, np.ndarray)
    blocks = _blocks(matrix) if is_dense else [matrix]
    length = np.sqrt(np.concatenate([(block.astype(np.float64) ** 2).sum(axis=1) for block in blocks]))
    scale = (1 / np.where(length > 0, length, 1)).astype(np.float32)
    return np.multiply(matrix, scale[:, None], order="C") if is_dense else sparse.diags_array(scale) @ matrix


def kept_rows(matrix: Matrix, compact: bool = False) -> Matrix:
    """In a form that products read with no copy. Dense unit rows that are `compact` become 16-bit fractions."""
    if not isinstance(matrix, np.ndarray):
        return sparse.csr_array(entries_of(matrix)[::-1], matrix.shape)
    if not compact:
        return matrix
    halved = np.empty(matrix.shape, np.int16)
    for rounded, block in zip(_blocks(halved), _blocks(matrix), strict=True):
        rounded[:] = np.rint(block * _COMPACT_ONE)
    return halved


def summed_rows(weights: sparse.csr_array, matrix: Matrix) -> Matrix:
    """`weights @ matrix`, on all threads if the matrix is dense."""
    if not isinstance(matrix, np.ndarray):
        return weights @ matrix
    if device := device_for(weights.nnz):
        return device.run(on_device.summed_rows, weights, matrix)
    sums = np.zeros((weights.shape[0], matrix.shape[1]), np.result_type(weights.dtype, matrix.dtype))
    in_parallel(_sum_rows, len(sums), entries_of(weights), np.ascontiguousarray(matrix), sums)
    return sums


def summed_by_dots(weights: sparse.csr_array, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Row i is the sum over j of weights[i, j] (left[i] . right[j]) right[j]. Each row of `right` is fetched once."""
    if device := device_for(weights.nnz):
        return device.run(on_device.summed_by_dots, weights, left, right)
    sums = np.zeros(left.shape, right.dtype)
    in_parallel(_sum_by_dots, len(sums), entries_of(weights), left, right, sums)
    return sums


def row_dots(left: Matrix, right: Matrix, pairs: Pairs) -> np.ndarray:
    """[P]: left[source] . right[target], for two dense matrices or two sparse ones of one width."""
    source, target = checked_ends(pairs, left.shape[0], right.shape[0])
    dots, device = np.empty(len(pairs)), device_for(len(pairs))
    if isinstance(left, np.ndarray):
        if device:
            dots = device.run(on_device.dense_dots, left, right, source, target)
        else:
            in_parallel(_dense_dots, len(pairs), left, right, (source, target), dots)
        dots /= _COMPACT_ONE ** [left.dtype, right.dtype].count(np.int16)
    else:
        if left.size < right.size:  # stored entries; the rows scanned for every pair should be the short ones
            left, right, source, target = right, left, target, source
        if device:
            return device.run(on_device.entries_of_product, [left], right, source, target)
        groups = Groups.of(source, target, left.shape[0])
        in_parallel(_sparse_dots, len(pairs), entries_of(left), entries_of(right), left.shape[1], groups, dots)
    return dots


def sparse_dense_dots(left: sparse.csr_array, right: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[P]: left[rows] . right[others]."""
    if device := device_for(len(rows)):
        return device.run(on_device.mixed_dots, left, right, rows, others)
    dots = np.empty(len(rows))
    in_parallel(_mixed_dots, len(rows), entries_of(left), right, (rows, others), dots)
    return dots


def _blocks(matrix: np.ndarray) -> list[np.ndarray]:
    return np.array_split(matrix, matrix.size // _VALUES_AT_ONCE + 1)


def entries_of(matrix: sparse.csr_array) -> Entries:
    index = np.int32 if matrix.nnz < 2**31 else np.int64
    return matrix.indptr.astype(index, copy=False), matrix.indices.astype(index, copy=False), matrix.data


@kernel
def _sum_rows(worker: int, workers: int, weights: Entries, matrix: np.ndarray, sums: np.ndarray) -> None:
    (indptr, columns, values), width = weights, matrix.shape[1]
    fetched = min(width, 64) if matrix.size > _VALUES_IN_CACHE else 0
    for row in range(len(sums) * worker // workers, len(sums) * (worker + 1) // workers):
        total = sums[row]
        for entry in range(indptr[row], indptr[row + 1]):
            for place in range(0, fetched, 16):
                prefetch(matrix, np.int64(columns[min(entry + _AHEAD, len(columns) - 1)]) * width + place)
            weight, other = values[entry], matrix[columns[entry]]
            for place in range(len(total)):
                total[place] += weight * other[place]


@summing_kernel
def _sum_by_dots(
    worker: int, workers: int, weights: Entries, left: np.ndarray, right: np.ndarray, sums: np.ndarray
) -> None:
    indptr, columns, values = weights
    for row in range(worker, len(sums), workers):
        own, total = left[row], sums[row]
        for entry in range(indptr[row], indptr[row + 1]):
            other = right[columns[entry]]
            dot = own[0] * other[0]
            for place in range(1, len(total)):
                dot += own[place] * other[place]
            dot *= values[entry]
            for place in range(len(total)):
                total[place] += dot * other[place]


@kernel
def _mixed_dots(worker: int, workers: int, left: Entries, right: np.ndarray, ends: Ends, dots: np.ndarray) -> None:
    (indptr, columns, values), (rows, others) = left, ends
    for pair in range(len(dots) * worker // workers, len(dots) * (worker + 1) // workers):
        total, other = 0.0, right[others[pair]]
        for entry in range(np.uint64(indptr[rows[pair]]), np.uint64(indptr[rows[pair] + 1])):
            total += other[np.uint32(columns[entry])] * values[entry]
        dots[pair] = total


@summing_kernel
def _dense_dots(worker: int, workers: int, left: np.ndarray, right: np.ndarray, ends: Ends, dots: np.ndarray) -> None:
    source, target = ends
    for pair in range(len(dots) * worker // workers, len(dots) * (worker + 1) // workers):
        total = 0.0
        for column in range(left.shape[1]):
            total += np.float64(left[source[pair], column]) * right[target[pair], column]
        dots[pair] = total


@summing_kernel
def _sparse_dots(
    worker: int, workers: int, left: Entries, right: Entries, num_columns: int, groups: Groups, dots: np.ndarray
) -> None:
    """Spread each source's row out once, then scan the row of each of its targets."""
    (left_indptr, left_columns, left_values), (indptr, columns, values) = left, right
    row, target = np.zeros(num_columns), groups.other
    for turn in range(worker, len(groups.anchors), workers):
        source, group = group_at(groups, turn)
        for entry in range(left_indptr[source], left_indptr[source + 1]):
            row[left_columns[entry]] = left_values[entry]
        for pair in group:
            total = 0.0
            for entry in range(np.uint64(indptr[target[pair]]), np.uint64(indptr[target[pair] + 1])):
                total += row[np.uint32(columns[entry])] * values[entry]
            dots[pair] = total
        for entry in range(left_indptr[source], left_indptr[source + 1]):
            row[left_columns[entry]] = 0.0
