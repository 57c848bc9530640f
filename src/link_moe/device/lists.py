"""Candidates for each node, and the best of scored pairs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from link_moe.device.current import Device
from link_moe.device.tables import Links, Table, best_in_slots, ragged, with_table
from link_moe.device.walks import Rows, pushed

_LISTS = 4
Ranked = tuple[Tensor, Tensor, Tensor]  # slots, nodes, and a value for each


class Reach(NamedTuple):
    """How far the search for a node's candidates goes."""

    longest_row: int  # a walk through a hub goes on only to its best-linked neighbours
    most_alike: int
    tolerance: float


def nearby_nodes(
    device: Device, rows: Rows, quota: np.ndarray, by_node: tuple[np.ndarray, ...], reach: Reach, restart: float
) -> tuple[np.ndarray, np.ndarray]:
    """`by_node` holds each node's side and suggestions, and the best-linked nodes for either side."""
    links, owners, sizes, partners = Links.of(device, rows), np.flatnonzero(quota), np.zeros_like(quota), [rows[1][:0]]
    quotas, side, suggested, *fillers = map(device.sent, (quota, *by_node))
    for batch, table in with_table(device, owners, owners, len(quota), 2):
        nodes, neighbours = batch.anchors, links.all_followed(batch.anchors)
        lists = _ranked_lists(table, links, nodes, neighbours, reach, restart)
        table.put(*neighbours, 1)
        turns = []
        for which, (slot, node, value) in enumerate(lists):
            is_open = (table[slot, node][:, 0] == 0) & (side[node] != side[nodes[slot]])
            best, rank = best_in_slots(slot[is_open], value[is_open], quotas[nodes])
            turns.append((slot[is_open][best], node[is_open][best], _LISTS * rank + which))
        for slot, rank in ragged(quotas[nodes].clamp(max=suggested.shape[1]), device.entries):
            turns.append((slot, suggested[nodes[slot], rank], _LISTS * rank + _LISTS - 1))
        for own, popular in enumerate(fillers):
            needed = (quotas[nodes] + links.degree[nodes] + 1).clamp(max=len(popular)) * (side[nodes] % 2 == own)
            turns += [
                (slot, popular[rank], _LISTS * len(quota) + rank) for slot, rank in ragged(needed, device.entries)
            ]
        slot, node, turn = map(torch.cat, zip(*turns, strict=True))
        is_open = (node >= 0) & (table[slot, node.clamp(min=0)][:, 0] == 0) & (side[node] != side[nodes[slot]])
        slot, node, turn = slot[is_open], node[is_open], turn[is_open]
        first = best_in_slots(slot * table.width + node, -turn, 1)[0]
        kept = first[best_in_slots(slot[first], -turn[first], quotas[nodes])[0]]
        sizes[nodes.cpu().numpy()] = slot[kept].bincount(minlength=len(nodes)).cpu().numpy()
        partners.append(node[kept].int().cpu().numpy())
    return np.append(0, sizes.cumsum()), np.concatenate(partners)


def _ranked_lists(
    table: Table, links: Links, nodes: Tensor, neighbours: tuple[Tensor, Tensor], reach: Reach, restart: float
) -> list[Ranked]:
    """By resource allocation, by the links of the nodes most alike, and by PageRank. The table is left empty."""
    degree, short = links.degree.double(), links._replace(longest=reach.longest_row)

    def taken(slot: Tensor, node: Tensor) -> Ranked:
        values = table[slot, node][:, 0]
        table.clear()
        return slot, node, values

    slot, node, resource = taken(*table.spread(short, *neighbours, (1 / degree[neighbours[1], None]).expand(-1, 2)))
    likeness = resource / degree[node].sqrt()
    alike = best_in_slots(slot, likeness, reach.most_alike)[0]
    onward = taken(*table.spread(short, slot[alike], node[alike], likeness[alike, None].square().expand(-1, 2)))
    ranks = taken(*pushed(table, links, links.device.numbers(len(nodes)), nodes, reach.tolerance, restart))
    return [(slot, node, resource), onward, ranks]


def best_of_each(device: Device, owner: np.ndarray, scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of each owner's best scores, by owner and then falling, and their ranks from 0."""
    places, rank = best_in_slots(device.sent(owner), device.sent(scores), count)
    return places.cpu().numpy(), rank.cpu().numpy()
