"""Node2Vec's biased walks, and the skip-gram model that learns from them."""

import numpy as np

from link_moe.graph import Graph
from link_moe.kernels.compiling import Rows, compiled, in_parallel, kernel, uniform


def biased_walks(graph: Graph, starts: np.ndarray, length: int, p: float, q: float, seed: int) -> np.ndarray:
    """[W, length]: a walk from each of `starts`, which must have neighbours.

    A step back weighs 1 / p, a step to a neighbour of the node before 1, and any other 1 / q. Steps are
    drawn by rejection, so there is no table for each link, which would grow with a hub's degree squared.
    """
    graph = graph.simple()
    if not graph.degree[starts].all():
        raise ValueError("A walk cannot start at an isolated node.")
    walks = np.empty((len(starts), length), np.int32)
    walks[:, 0] = starts
    in_parallel(_walk, len(starts), (graph.indptr, graph.indices), 1 / p, 1 / q, seed, walks)
    return walks


@kernel
def _walk(worker: int, workers: int, links: Rows, back: float, away: float, seed: int, walks: np.ndarray) -> None:
    (indptr, indices), highest = links, max(back, 1.0, away)
    for row in range(len(walks) * worker // workers, len(walks) * (worker + 1) // workers):
        walk, draw = walks[row], seed + (row << 32)
        for step in range(1, len(walk)):
            choices = indices[indptr[walk[step - 1]] : indptr[walk[step - 1] + 1]]
            while True:
                node, draw = choices[int(uniform(draw) * len(choices))], draw + 2
                if step == 1 or len(choices) == 1 or back == away == 1.0:
                    break
                before = indices[indptr[walk[step - 2]] : indptr[walk[step - 2] + 1]]
                is_near = before[min(np.searchsorted(before, node), len(before) - 1)] == node
                if uniform(draw - 1) * highest < (back if node == walk[step - 2] else 1.0 if is_near else away):
                    break
            walk[step] = node


@compiled(fastmath=True)  # lets the dot products use vector instructions
def skip_gram(
    walks: np.ndarray, window: int, noise: np.ndarray, rate: float, seed: int, nodes: np.ndarray, contexts: np.ndarray
) -> None:
    """One pass of SGD on `nodes` and `contexts` [N, D]: each node of a window against one drawn from `noise`.

    On one thread, because threads that share the tables would give another result each time.
    """
    change, draw = np.empty(nodes.shape[1], np.float32), seed
    for walk in walks:
        for place in range(len(walk)):
            centre, draw = nodes[walk[place]], draw + 1
            reach = 1 + int(uniform(draw) * window)  # near nodes count more often, as in word2vec
            for other in range(max(place - reach, 0), min(place + reach + 1, len(walk))):
                if other == place:
                    continue
                change[:], draw = 0, draw + 1
                for label in range(2):
                    context = contexts[walk[other] if label else noise[int(uniform(draw) * len(noise))]]
                    dot = np.float32(0)
                    for column in range(len(centre)):
                        dot += centre[column] * context[column]
                    error = np.float32(rate * (label - 1 / (1 + np.exp(min(-float(dot), 20.0)))))
                    for column in range(len(centre)):
                        change[column] += error * context[column]
                        context[column] += error * centre[column]
                for column in range(len(centre)):
                    centre[column] += change[column]
