"""Products of sparse matrices that are too large to form: the best entries of each row, and single entries."""

import numpy as np
from scipy import sparse

from link_moe.device import products as on_device
from link_moe.device.current import device_for
from link_moe.graph import Pairs
from link_moe.kernels.compiling import checked_ends, in_parallel, inner_kernel, kernel
from link_moe.kernels.neighbours import Groups, group_at
from link_moe.kernels.rows import Entries, entries_of


def best_of_product(
    left: sparse.csr_array, right: sparse.csr_array, count: int, without: sparse.csr_array
) -> sparse.csr_array:
    """The `count` largest positive entries in each row of `left @ right`, best first, outside those of `without`."""
    if device := device_for(left.nnz):
        return device.run(on_device.best_of_product, left, right, count, without)
    height, width = left.shape[0], right.shape[1]
    reach = abs(left).sign() @ np.diff(right.indptr).astype(np.float64)
    starts = np.append(0, np.minimum(reach, min(count, width)).astype(np.int64).cumsum())
    columns, values = np.zeros(starts[-1], np.int32), np.zeros(starts[-1], np.float32)
    factors = [entries_of(each.astype(np.float32, copy=False)) for each in (left, right, without)]
    in_parallel(_best, height, *factors, width, (starts, columns, values))
    best = sparse.csr_array((values, columns, starts), (height, width))
    best.eliminate_zeros()
    return best


@kernel
def _best(
    worker: int, workers: int, left: Entries, right: Entries, without: Entries, width: int, best: Entries
) -> None:
    (indptr, indices, data), (starts, columns, values) = right, best
    totals, met_in, reached = np.zeros(width, np.float32), np.full(width, -1, np.int32), np.empty(width + 1, np.uint32)
    for row in range(worker, len(starts) - 1, workers):
        count = 0
        for first in range(left[0][row], left[0][row + 1]):
            middle, weight = left[1][first], left[2][first]
            for entry in range(np.uint64(indptr[middle]), np.uint64(indptr[middle + 1])):
                column = np.uint32(indices[entry])
                reached[count] = column
                count += met_in[column] != row
                met_in[column] = row
                totals[column] += weight * data[entry]
        for entry in range(without[0][row], without[0][row + 1]):
            totals[without[1][entry]] = 0
        kept, heap = columns[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]]
        for column in reached[:count]:
            if len(heap) and totals[column] > heap[0]:
                _replace_least(kept, heap, len(heap), np.int32(column), totals[column])
            totals[column] = 0
        for last in range(len(heap) - 1, 0, -1):
            least = kept[0], heap[0]
            _replace_least(kept, heap, last, kept[last], heap[last])
            kept[last], heap[last] = least


@inner_kernel
def _replace_least(columns: np.ndarray, values: np.ndarray, size: int, column: int, value: float) -> None:
    """The first `size` values are a heap, with the least on top."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and values[child + 1] < values[child]:
            child += 1
        if values[child] >= value:
            break
        columns[place], values[place] = columns[child], values[child]
        place = child
    columns[place], values[place] = column, value


def entries_of_product(
    left: sparse.csr_array, middle: sparse.csr_array, right: sparse.csr_array, pairs: Pairs
) -> np.ndarray:
    """[P]: the entries (source, target) of `left @ middle @ right.T`."""
    source, target = checked_ends(pairs, left.shape[0], right.shape[0])
    if device := device_for(len(pairs)):
        return device.run(on_device.entries_of_product, [left, middle], right, source, target)
    groups, found = Groups.of(source, target, left.shape[0]), np.empty(len(pairs))
    in_parallel(_entries, len(pairs), *map(entries_of, (left, middle, right)), middle.shape[1], groups, found)
    return found


@kernel
def _entries(
    worker: int,
    workers: int,
    left: Entries,
    middle: Entries,
    right: Entries,
    width: int,
    groups: Groups,
    found: np.ndarray,
) -> None:
    (indptr, indices, data), totals = middle, np.zeros(width)
    for turn in range(worker, len(groups.anchors), workers):
        row, group = group_at(groups, turn)
        walked = 0
        for first in range(left[0][row], left[0][row + 1]):
            via, weight = left[1][first], np.float64(left[2][first])
            walked += indptr[via + 1] - indptr[via]
            for entry in range(np.uint64(indptr[via]), np.uint64(indptr[via + 1])):
                totals[np.uint32(indices[entry])] += weight * data[entry]
        for pair in group:
            total, target = 0.0, groups.other[pair]
            for entry in range(np.uint64(right[0][target]), np.uint64(right[0][target + 1])):
                total += totals[np.uint32(right[1][entry])] * right[2][entry]
            found[pair] = total
        if 8 * walked > width:  # then one pass clears them sooner than a second walk
            totals[:] = 0.0
            continue
        for via in left[1][left[0][row] : left[0][row + 1]]:
            for entry in range(np.uint64(indptr[via]), np.uint64(indptr[via + 1])):
                totals[np.uint32(indices[entry])] = 0.0
