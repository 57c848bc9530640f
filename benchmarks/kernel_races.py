"""The graph kernels beside SciPy, NetworkX and NetworKit, and on two threads beside one."""

from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import torch
from scipy import sparse

from benchmarks.trials import Race
from link_moe import Graph, Pairs
from link_moe.kernels.distance import distances
from link_moe.kernels.neighbours import neighbour_counts
from link_moe.kernels.pagerank import pagerank
from link_moe.kernels.walks import katz

COUNTS, PATHS = "CN + AA + RA", "Shortest paths"
SCIPY_BATCH = 10_000  # larger batches are slower, and take gigabytes


def git_edges(data):
    return Graph(pd.read_csv(data / "edge_lists" / "git_edges.csv.gz").to_numpy().T)


def random_pairs(graph, count):
    """Of two different nodes, since the peers differ on what a node shares with itself."""
    source, gap = np.random.default_rng(0).integers([0, 1], graph.num_nodes, (count, 2)).T
    return Pairs.from_array(np.stack([source, (source + gap) % graph.num_nodes], axis=1))


def beside_scipy(graph):
    a, degree = graph.adjacency(), np.maximum(graph.degree, 2)
    a = sparse.csr_array((a.data, a.indices.astype(np.int32), a.indptr.astype(np.int32)), a.shape)
    weighted = [
        sparse.csr_array((shares[a.indices].astype(np.float32), a.indices, a.indptr), a.shape)
        for shares in (np.ones(len(degree)), 1 / np.log(degree), 1 / degree)
    ]

    def products(pairs):
        ends = [batch.ends() for batch in pairs.chunks(SCIPY_BATCH)]
        return np.vstack([np.column_stack([a[u].multiply(w[v]).sum(axis=1) for w in weighted]) for u, v in ends])

    for (name, pairs), marks in zip(_links_and_random(graph).items(), [(40, 100), (15, 40)], strict=True):
        ours, check = partial(neighbour_counts, graph, pairs), partial(np.testing.assert_allclose, rtol=1e-4)
        yield Race(f"{COUNTS}, {name}", "three SciPy row products", *marks, ours, partial(products, pairs), check)


def beside_networkx(graph):
    peer, pairs = nx.Graph(graph.links.array().tolist()), random_pairs(graph, 200_000)
    listed = pairs[: len(pairs) // 20].array().tolist()
    yield Race(
        f"{PATHS}, 200,000 random pairs",
        "NetworkX bidirectional search",
        120,
        400,
        lambda: distances(graph, pairs)[: len(listed)],
        lambda: [len(nx.bidirectional_shortest_path(peer, u, v)) - 1 for u, v in listed],
        peer_share=len(listed) / len(pairs),
    )


def beside_networkit(graph):
    import networkit  # an extra, which only this race needs

    networkit.setNumberOfThreads(torch.get_num_threads())
    peer, kinds = networkit.Graph(graph.num_nodes), networkit.linkprediction
    peer.addEdges(tuple(end.astype(np.uint64) for end in graph.links.ends()))
    peer.sortEdges()

    def predict(listed):
        indices = (kinds.CommonNeighborsIndex, kinds.AdamicAdarIndex, kinds.ResourceAllocationIndex)
        return [index(peer).runOn(listed) for index in indices]

    def check(pairs, ours, theirs):
        order = np.lexsort(pairs.ends()[::-1])  # NetworKit sorts its answers by pair
        np.testing.assert_allclose(ours[order].T, [[score for _, score in scored] for scored in theirs])

    def search(u, v):
        found = networkit.distance.BidirectionalBFS(peer, u, v, storePred=False)  # one that is reused may hang
        found.run()
        return found.getDistance()

    for name, pairs in _links_and_random(graph).items():
        ours, theirs = partial(neighbour_counts, graph, pairs), partial(predict, pairs.array().tolist())
        yield Race(f"{COUNTS}, {name}", "NetworKit", 30, 150, ours, theirs, partial(check, pairs))
    pairs = random_pairs(graph, 200_000)
    ours, listed = partial(distances, graph, pairs), pairs.array().tolist()
    yield Race(f"{PATHS}, 200,000 random pairs", "NetworKit", 10, 40, ours, lambda: [search(u, v) for u, v in listed])


def beside_one_thread(graph):
    million = random_pairs(graph, 1_000_000)
    jobs = {
        **{f"{COUNTS}, {name}": (neighbour_counts, pairs) for name, pairs in _links_and_random(graph).items()},
        f"{PATHS}, 1 million random pairs": (distances, million),
        "Katz to four steps, 100,000 random pairs": (partial(katz, steps=4), million[:100_000]),
        "PPR to 1e-4, 100,000 random pairs": (partial(pagerank, tolerance=1e-4), million[:100_000]),
    }
    for work, (kernel, pairs) in jobs.items():
        two, one = (partial(_on_threads, count, partial(kernel, graph, pairs)) for count in (2, 1))
        yield Race(f"{work}, two threads", "one thread", 1.4, 1.9, two, one)


def _on_threads(count, job):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return job()
    finally:
        torch.set_num_threads(before)


def _links_and_random(graph):
    return {"the links": graph.links, "1 million random pairs": random_pairs(graph, 1_000_000)}
