"""How much the neighbours of one end resemble the other end: the votes of collaborative filtering."""

import numpy as np

from link_moe.device import votes as on_device
from link_moe.device.current import device_for
from link_moe.graph import Graph, Pairs
from link_moe.kernels.compiling import Rows, checked_ends, for_each_worker, in_parallel, kernel, prefetch_rows
from link_moe.kernels.neighbours import Groups, group_at, undirected

VOTES = (
    *("resource", "likeness", "sharp_likeness", "best_likeness", "best_overlap"),
    *("shared_likeness", "best_shared_likeness", "shared_triangles", "shared_openness", "links_among_shared"),
    *("all_likeness", "all_sharp_likeness", "best_of_all"),
)
_MOST_SHARED, _LONGEST_ROW = 12, 200


def votes(graph: Graph, pairs: Pairs, busiest: int | None = None) -> np.ndarray:
    """Float32 [P, len(VOTES)], from each pair's source u, with c(b) = CN(u, b) and J(b) their Jaccard index.

    Over the neighbours b of the target: the sums of RA(u, b) / d_b, of J and of J^4, and the largest J and c.
    Over those that are neighbours of u too: the sum and the largest of J, the sums of c and of 1 / (1 + c), and
    the mean number of links from one to the others, over the first few that are no hubs.
    Over all nodes b: the sums of J and of J^4, and the largest J. Never b = u.
    A common neighbour with more than `busiest` links is left out of c and RA, so that no hub makes the work quadratic.
    """
    links, ends, busiest = undirected(graph), checked_ends(pairs, graph.num_nodes), busiest or graph.num_nodes
    if device := device_for(len(pairs)):
        return device.run(on_device.votes, links.ahead, *ends, busiest, _MOST_SHARED, _LONGEST_ROW)
    groups, found = Groups.of(*ends, graph.num_nodes), np.empty((len(pairs), len(VOTES)), np.float32)
    tables = for_each_worker(np.zeros(4 * graph.num_nodes, np.float32), len(pairs)).reshape(-1, graph.num_nodes, 4)
    in_parallel(_vote, len(pairs), links.ahead, links.degree.astype(np.float32), busiest, tables, groups, found)
    return found


@kernel
def _vote(
    worker: int,
    workers: int,
    links: Rows,
    degree: np.ndarray,
    busiest: int,
    tables: np.ndarray,
    groups: Groups,
    found: np.ndarray,
) -> None:
    (indptr, indices), other = links, groups.other
    num_nodes = len(indptr) - 1
    table = tables[worker]  # c, RA / d, J, and whether it is a neighbour
    reached, shared = np.empty(num_nodes + 1, np.uint32), np.empty(num_nodes, np.uint32)
    shared_in = np.full(num_nodes, -1)
    for turn in range(worker, len(groups.anchors), workers):
        anchor, group = group_at(groups, turn)
        count = 0
        prefetch_rows(indptr, indices, indices[indptr[anchor] : indptr[anchor + 1]])
        for middle in indices[indptr[anchor] : indptr[anchor + 1]]:
            table[middle, 3], share = 1, np.float32(1) / degree[middle]
            if degree[middle] > busiest:
                continue
            for entry in range(np.uint64(indptr[middle]), np.uint64(indptr[middle + 1])):
                node = np.uint32(indices[entry])
                reached[count] = node
                count += table[node, 0] == 0
                table[node, 0] += np.float32(1)
                table[node, 1] += share
        table[anchor, 0] = table[anchor, 1] = 0
        all_alike = all_sharp = best_of_all = 0.0
        for node in reached[:count]:
            alike = table[node, 0] / (degree[anchor] + degree[node] - table[node, 0])
            table[node, 1] /= degree[node]
            table[node, 2] = alike
            all_alike += alike
            all_sharp += (alike * alike) * (alike * alike)
            best_of_all = max(best_of_all, alike)
        for pair in group:
            resource = total = sharp = 0.0
            best = overlap = np.float32(0)
            num_shared = 0
            for entry in range(np.uint64(indptr[other[pair]]), np.uint64(indptr[other[pair] + 1])):
                node = np.uint32(indices[entry])
                alike = table[node, 2]
                resource += table[node, 1]
                total += alike
                sharp += (alike * alike) * (alike * alike)
                best, overlap = max(best, alike), max(overlap, table[node, 0])
                shared[num_shared] = node
                num_shared += table[node, 3] > 0
            row = found[pair]
            row[0], row[1], row[2], row[3], row[4] = resource, total, sharp, best, overlap
            total = most = triangles = openness = 0.0
            for node in shared[:num_shared]:
                shared_in[node] = pair
                total += table[node, 2]
                most = max(most, table[node, 2])
                triangles += table[node, 0]
                openness += 1 / (1 + table[node, 0])
            among = asked = 0
            for node in shared[:num_shared]:
                if num_shared > 1 and asked < _MOST_SHARED and degree[node] <= _LONGEST_ROW:
                    asked += 1
                    for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                        among += shared_in[np.uint32(indices[entry])] == pair
            row[5], row[6], row[7], row[8], row[9] = total, most, triangles, openness, among / max(asked, 1)
            row[10], row[11], row[12] = all_alike, all_sharp, best_of_all
        for node in reached[:count]:
            table[node, 0] = table[node, 1] = table[node, 2] = 0
        for middle in indices[indptr[anchor] : indptr[anchor + 1]]:
            table[middle, 3] = 0
