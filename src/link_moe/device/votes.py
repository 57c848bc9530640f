"""The votes of collaborative filtering."""

import numpy as np
import torch
from torch import Tensor

from link_moe.device.current import Device
from link_moe.device.tables import Batch, Links, Table, best_in_slots, with_table
from link_moe.device.walks import Rows


def votes(
    device: Device, rows: Rows, source: np.ndarray, target: np.ndarray, busiest: int, most_shared: int, longest_row: int
) -> np.ndarray:
    links = Links.of(device, rows)
    degree, found = links.degree.float(), device.zeros(len(source), 13)
    for batch, table in with_table(device, source, target, len(degree), 4, torch.float32):
        of_all = _filled(table, links, batch, busiest)
        sums, best, shared = device.zeros(len(batch.pairs), 7), device.zeros(len(batch.pairs), 3), [batch.slot[:0]]
        for pair, node, _ in links.followed(batch.other):
            common, resource, alike, is_shared = table[batch.slot[pair], node].double().unbind(1)
            of_shared = is_shared * torch.stack([alike, common, 1 / (1 + common), torch.ones_like(alike)])
            sums.index_add_(0, pair, torch.stack([resource, alike, alike**4, *of_shared], dim=1))
            best.scatter_reduce_(0, pair[:, None].expand(-1, 3), torch.stack([alike, common, of_shared[0]], 1), "amax")
            shared.append((pair * table.width + node)[is_shared > 0])
        among = _links_among(links, torch.cat(shared), len(batch.pairs), most_shared, longest_row) * (sums[:, 6] > 1)
        columns = [sums[:, :3], best[:, :2], sums[:, 3], best[:, 2], sums[:, 4:6], among, of_all[batch.slot]]
        found[batch.pairs] = torch.column_stack(columns)
    return found.float().cpu().numpy()


def _filled(table: Table, links: Links, batch: Batch, busiest: int) -> Tensor:
    """A cell gets CN, RA / degree, Jaccard's index, and whether it is a neighbour. Returns each slot's last 3 votes."""
    degree, (own, middle) = links.degree.float(), links.all_followed(batch.anchors)
    through, nothing = degree[middle] <= busiest, 0 * degree[middle]
    shares = torch.stack([nothing + 1, 1 / degree[middle], nothing, nothing], dim=1)
    slot, node = table.spread(links, own[through], middle[through], shares[through])
    common, resource = (table[slot, node][:, :2] * (node != batch.anchors[slot])[:, None]).unbind(1)
    alike = common / (degree[batch.anchors[slot]] + degree[node] - common)
    table.put(slot, node, torch.stack([common, resource / degree[node], alike, 0 * alike], dim=1))
    table.put(own, middle, torch.column_stack([table[own, middle][:, :3], nothing + 1]))
    sums = links.device.zeros(len(batch.anchors), 2).index_add_(0, slot, torch.stack([alike, alike**4], 1).double())
    return torch.column_stack([sums, (0 * sums[:, 0]).scatter_reduce_(0, slot, alike.double(), "amax")])


def _links_among(links: Links, shared: Tensor, num_pairs: int, most: int, longest_row: int) -> Tensor:
    """`shared` holds pair * N + node, sorted, for each common neighbour."""
    degree, among = links.degree, links.device.zeros(num_pairs)
    asked = shared[degree[shared % len(degree)] <= longest_row]
    asked = asked[best_in_slots(asked // len(degree), -asked, most)[0]]
    pair = asked // len(degree)
    for owner, node, _ in links.followed(asked % len(degree)):
        wanted = pair[owner] * len(degree) + node
        is_shared = shared[torch.searchsorted(shared, wanted).clamp(max=len(shared) - 1)] == wanted
        among.index_add_(0, pair[owner], is_shared.double())
    return among / pair.bincount(minlength=num_pairs).clamp(min=1)
