"""The mean, maximum, minimum and spread of a set of vectors in one pass, and their gradient in another."""

import numpy as np

from link_moe.graph.kernels.parallel import kernel

VARIANCE_FLOOR = 1e-6


@kernel
def moments(indptr: np.ndarray, members: np.ndarray, table: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """[R, 4, H]: over the rows of `table` in each set, together with that set's row of `extra` [R, H]."""
    width = table.shape[1]
    found = np.empty((len(extra), 4, width), table.dtype)
    total, squares = np.empty(width, table.dtype), np.empty(width, table.dtype)
    high, low = np.empty(width, table.dtype), np.empty(width, table.dtype)
    for row in range(len(extra)):
        start = extra[row]
        for column in range(width):
            total[column], squares[column], high[column], low[column] = 0, 0, start[column], start[column]
        for member in members[indptr[row] : indptr[row + 1]]:
            values = table[member]
            for column in range(width):
                total[column] += values[column] - start[column]
                squares[column] += (values[column] - start[column]) ** 2
            for column in range(width):
                high[column], low[column] = max(high[column], values[column]), min(low[column], values[column])
        share = np.float32(1 / (indptr[row + 1] - indptr[row] + 1))
        means, highs, lows, spreads = found[row, 0], found[row, 1], found[row, 2], found[row, 3]
        for column in range(width):
            variance = squares[column] * share - (total[column] * share) ** 2
            spreads[column] = np.sqrt(max(variance, np.float32(VARIANCE_FLOOR)))
        for column in range(width):
            means[column], highs[column], lows[column] = (
                start[column] + total[column] * share,
                high[column],
                low[column],
            )
    return found


@kernel
def moments_gradient(
    indptr: np.ndarray, members: np.ndarray, table: np.ndarray, extra: np.ndarray, found: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For `table` and for `extra`. Of several equal extremes, the first takes the gradient."""
    width, zero = table.shape[1], np.float32(0)
    for_table, for_extra = np.zeros_like(table), np.zeros_like(extra)
    flat, slope = np.empty(width, table.dtype), np.empty(width, table.dtype)
    for_high, for_low = np.empty(width, table.dtype), np.empty(width, table.dtype)
    floor = np.sqrt(np.float32(VARIANCE_FLOOR))
    for row in range(len(extra)):
        share = np.float32(1 / (indptr[row + 1] - indptr[row] + 1))
        mean, high, low, spread, wanted = found[row, 0], found[row, 1], found[row, 2], found[row, 3], given[row]
        for column in range(width):
            slope[column] = wanted[3, column] * share / spread[column] if spread[column] > floor else zero
        for column in range(width):
            flat[column], for_high[column], for_low[column] = (
                wanted[0, column] * share,
                wanted[1, column],
                wanted[2, column],
            )
        for entry in range(indptr[row] - 1, indptr[row + 1]):
            is_extra = entry < indptr[row]
            values = extra[row] if is_extra else table[members[entry]]
            out = for_extra[row] if is_extra else for_table[members[entry]]
            for column in range(width):
                out[column] += flat[column] + slope[column] * (values[column] - mean[column])
            for extreme, owed in ((high, for_high), (low, for_low)):
                for column in range(width):
                    paid = owed[column] * np.float32(values[column] == extreme[column])
                    out[column] += paid
                    owed[column] -= paid
    return for_table, for_extra
