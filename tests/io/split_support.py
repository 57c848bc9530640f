"""Small graphs of each kind, and a split's pairs by their ids."""

import networkx as nx
import numpy as np
import pandas as pd

from link_moe.tasks.ranking import Role

DRUGS = [(f"d{i}", f"t{(i + step) % 20}") for i in range(20) for step in range(3)]


def timed_rows():
    """200 links, oldest first. The nodes 40 and 41 arrive late: in one validation link and two test links."""
    links = np.random.default_rng(0).permutation(list(nx.gnm_random_graph(40, 197, seed=0).edges)).tolist()
    for place, link in ((175, (3, 40)), (185, (4, 40)), (190, (5, 41))):
        links.insert(place, link)
    return [(str(min(link)), str(max(link)), place / 7) for place, link in enumerate(links)]


def frame(rows):
    table = pd.DataFrame(list(rows))
    return table.set_axis(["source", "target", "time"][: table.shape[1]], axis=1)


def named(split, pairs):
    return set(map(tuple, split.nodes.ids[pairs.array()]))


def named_part(split, name, role=Role.POSITIVE):
    return named(split, split.sets[name].part(role))
