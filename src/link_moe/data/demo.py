"""The synthetic `demo` graph, whose links come from mechanisms that suit different experts."""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph

_NODES, _TOPICS, _WORDS_PER_TOPIC = 1000, 40, 12


def demo_graph() -> Graph:
    """The same graph for every seed of a run, which chooses only its split."""
    rng = np.random.default_rng(0)
    topic = np.arange(_NODES) % _TOPICS

    # Features: each node has some words of its topic, and some of any.
    own_words = topic[:, None] * _WORDS_PER_TOPIC + rng.integers(_WORDS_PER_TOPIC, size=(_NODES, 5))
    words = np.hstack([own_words, rng.integers(_TOPICS * _WORDS_PER_TOPIC, size=(_NODES, 5))])
    counts = sparse.coo_array((np.ones(words.size), (np.repeat(np.arange(_NODES), 10), words.ravel())))

    # Homophily, which features predict: two nodes of one topic.
    first = rng.integers(_NODES, size=1200)
    alike = np.stack([first, (first + _TOPICS * rng.integers(1, _NODES // _TOPICS, size=1200)) % _NODES])

    # Teams, which shared neighbours predict: most pairs within small groups that ignore topics.
    teams = rng.integers(_NODES, size=(130, 6))
    together = np.stack([teams[:, places].ravel() for places in np.triu_indices(6, 1)])
    together = together[:, rng.random(together.shape[1]) < 0.75]

    # Popularity, which degrees predict: anyone, to one of a few celebrities.
    fame = 1 / np.arange(1, 31)
    celebrities = rng.choice(rng.choice(_NODES, 30, replace=False), size=800, p=fame / fame.sum())
    followers = np.stack([rng.integers(_NODES, size=800), celebrities])

    return Graph(np.hstack([alike, together, followers]), _NODES, x=counts)
