"""The push of Andersen, Chung & Lang (2006), which spreads a walker's mass from one node until little is left to move.

A push reaches few nodes of a large graph. Each gets a slot as it is reached, and the amounts are kept by slot, so
they stay in the cache. One array is indexed by node: `state` holds a node's degree or, once it is reached, ~slot.
"""

import numpy as np

from link_moe.graph.kernels.parallel import kernel
from link_moe.graph.kernels.prefetch import prefetch, prefetch_rows

RESTART = 0.15
_BATCH = 256  # links whose far ends are fetched together

# Amounts and lists. Rows 0 and 1 are by slot: what is pushed and what is left, and the node and its degree.
Slots = tuple[np.ndarray, np.ndarray]


@kernel
def empty_slots(num_nodes: int) -> Slots:
    """A batch may end with a row of any length. Only the part that a push fills takes up memory."""
    return np.empty((4, num_nodes + _BATCH)), np.empty((5, num_nodes + _BATCH), np.uint32)


@kernel
def settle(
    indptr: np.ndarray, indices: np.ndarray, tolerance: float, start: int, state: np.ndarray, slots: Slots
) -> int:
    """Push from `start`. Returns how many slots it filled: `start`, its neighbours, and then the rest."""
    amounts, lists = slots
    pushed, residual, shares, gifts = amounts[0], amounts[1], amounts[2], amounts[3]
    nodes, degree, active, senders, receivers = lists[0], lists[1], lists[2], lists[3], lists[4]
    nodes[0], degree[0], pushed[0], residual[0], active[0] = start, state[start], 0.0, 1.0, 0
    state[start], filled, num_active = ~0, 1, np.uint64(1)
    # Whole rounds, not a queue: the result then does not depend on the order of the nodes.
    while num_active:
        for place in range(num_active):
            slot = active[place]
            senders[place], shares[place] = nodes[slot], (1 - RESTART) * residual[slot] / degree[slot]
            pushed[slot] += residual[slot]
            residual[slot] = 0.0
        sending, size, num_active = senders[:num_active], np.uint64(0), np.uint64(0)
        prefetch_rows(indptr, indices, sending)
        for turn, node in enumerate(sending):
            share = shares[turn]
            for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                receivers[size], gifts[size] = indices[entry], share
                prefetch(state, indices[entry])
                size += np.uint64(1)
            if size < _BATCH and turn + 1 < len(sending):
                continue
            filled = _give_slots(receivers, size, state, slots, filled)
            for place in range(size):
                slot, gift = receivers[place], gifts[place]
                before, limit = residual[slot], tolerance * degree[slot]
                residual[slot], active[num_active] = before + gift, slot
                num_active += np.uint64((before < limit) & (before + gift >= limit))
            size = np.uint64(0)
    return filled


@kernel
def release(state: np.ndarray, slots: Slots, filled: int) -> None:
    """Undo `settle`."""
    for slot in range(filled):
        state[slots[1][0, slot]] = slots[1][1, slot]


@kernel
def _give_slots(receivers: np.ndarray, size: int, state: np.ndarray, slots: Slots, filled: int) -> np.int64:
    """Replace the first `size` nodes by their slots. To need no branch, it writes and then decides whether to keep."""
    (amounts, lists), free = slots, np.uint64(filled)
    for place in range(size):
        node = receivers[place]
        found = state[node]
        lists[0, free], lists[1, free] = node, found
        slot = min(free, np.uint64(np.uint32(~found)))  # unsigned, ~degree is larger than any slot
        state[node], receivers[place] = ~slot, slot
        free += np.uint64(found >= 0)
    for fresh in range(np.uint64(filled), free):
        amounts[0, fresh] = amounts[1, fresh] = 0.0
    return np.int64(free)
