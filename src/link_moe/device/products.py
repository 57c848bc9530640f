"""Products of dense and sparse matrices, of which the filters are made."""

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import embedding_bag

from link_moe.device.current import Device
from link_moe.device.tables import Links, best_in_slots, with_table


def summed_rows(device: Device, weights: sparse.csr_array, matrix: np.ndarray) -> np.ndarray:
    links, rows = (
        Links.of(device, weights),
        device.sent(matrix.astype(np.result_type(weights.dtype, matrix.dtype), copy=False)),
    )
    assert links.data is not None
    starts, shares = links.indptr[:-1].to(links.indices.dtype), links.data.to(rows.dtype)
    return embedding_bag(links.indices, rows, starts, mode="sum", per_sample_weights=shares).cpu().numpy()


def summed_by_dots(device: Device, weights: sparse.csr_array, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    links, own, others = Links.of(device, weights), device.sent(left), device.sent(right)
    sums, size = torch.zeros_like(own), device.entries // left.shape[1] + 1
    for rows, columns, values in links.followed(device.numbers(len(own))):
        for row, column, value in zip(
            rows.split(size), columns.split(size), torch.as_tensor(values).split(size), strict=True
        ):
            other = others[column]
            sums.index_add_(0, row, (own[row] * other).sum(dim=1, keepdim=True) * value.to(sums.dtype) * other)
    return sums.cpu().numpy()


def dense_dots(
    device: Device, left: np.ndarray, right: np.ndarray, source: np.ndarray, target: np.ndarray
) -> np.ndarray:
    own, others, size = device.kept(left), device.kept(right), device.entries // max(left.shape[1], 1) + 1
    pieces = zip(device.sent(source).split(size), device.sent(target).split(size), strict=True)
    return torch.cat([(own[rows].double() * others[columns]).sum(dim=1) for rows, columns in pieces]).cpu().numpy()


def mixed_dots(
    device: Device, left: sparse.csr_array, right: np.ndarray, rows: np.ndarray, others: np.ndarray
) -> np.ndarray:
    dense, other, dots = device.kept(right), device.sent(others), device.zeros(len(rows), 1)
    for pair, column, value in Links.of(device, left).followed(device.sent(rows)):
        dots.index_add_(0, pair, dense[other[pair], column, None].double() * value)
    return dots[:, 0].cpu().numpy()


def entries_of_product(
    device: Device, factors: list[sparse.csr_array], last: sparse.csr_array, source: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """Of the product of one or two `factors` with the transpose of `last`."""
    found, steps, back = device.zeros(len(source)), [Links.of(device, each) for each in factors], Links.of(device, last)
    for batch, table in with_table(device, source, target, last.shape[1]):
        for slot, column, value in steps[0].followed(batch.anchors):
            if len(steps) == 1:
                table.put(slot, column, value)
            else:
                table.spread(steps[1], slot, column, torch.as_tensor(value).double())
        found[batch.pairs] = table.pulled(back, batch.slot, batch.other)[:, 0]
    return found.cpu().numpy()


def best_of_product(
    device: Device, left: sparse.csr_array, right: sparse.csr_array, count: int, without: sparse.csr_array
) -> sparse.csr_array:
    first, second, closed = (Links.of(device, each) for each in (left, right, without))
    everyone, width, found = np.arange(left.shape[0]), right.shape[1], []
    for batch, table in with_table(device, everyone, everyone, width, dtype=torch.float32):
        reached = [batch.slots[:0]]
        for slot, middle, value in first.followed(batch.anchors):
            slot, column = table.spread(second, slot, middle, torch.as_tensor(value).float())
            reached.append(slot * width + column)
        table.put(*closed.all_followed(batch.anchors), 0)
        cells = torch.cat(reached).unique()
        cells = cells[table.values[cells, 0] > 0]
        cells = cells[best_in_slots(cells // width, table.values[cells, 0], count)[0]]
        found.append(
            [table.values[cells, 0], (cells % width).int(), (cells // width).bincount(minlength=len(batch.slots))]
        )
    values, columns, sizes = (torch.cat(part).cpu().numpy() for part in zip(*found, strict=True))
    return sparse.csr_array((values, columns, np.append(0, sizes.cumsum())), (len(everyone), width))
