"""Small typed graphs, as lists of (head, relation, tail)."""

import numpy as np

from link_moe import Graph, Pairs
from tests.support import write_rows


def random_triples(seed, entities=12, relations=3, count=45):
    """With self-loops, links both ways and several relations on one pair."""
    drawn = np.random.default_rng(seed).integers([entities, relations, entities], size=(count, 3))
    return sorted(set(map(tuple, drawn.tolist())))


def typed_pairs(triples):
    return Pairs.from_array(np.array(list(triples))[:, [0, 2, 1]])


def typed_graph(triples, entities=12, relations=3):
    head, relation, tail = np.array(triples).T
    return Graph(np.stack([head, tail]), entities, directed=True, edge_type=relation, num_relations=relations)


def company(prefix, seed=0, people=48):
    """Named triples with a rule: whoever works in a team is based in that team's city."""
    rng = np.random.default_rng(seed)
    triples = [(f"{prefix}team{team}", "sits in", f"{prefix}city{team % 4}") for team in range(8)]
    for person, team in enumerate(rng.integers(8, size=people)):
        triples.append((f"{prefix}{person:03}", "works_in", f"{prefix}team{team}"))
        triples.append((f"{prefix}team{team}", "/has/member", f"{prefix}{person:03}"))
        triples.append((f"{prefix}{person:03}", "based_in", f"{prefix}city{team % 4}"))
    return triples


def write_triple_folder(folder, triples, held_out=12):
    """The held-out triples say where someone is based, which the rest implies."""
    based = [triple for triple in triples if triple[1] == "based_in"]
    parts = {"valid": based[:held_out], "test": based[held_out : 2 * held_out]}
    parts["train"] = [triple for triple in triples if triple not in based[: 2 * held_out]]
    folder.mkdir(parents=True)
    for name, rows in parts.items():
        write_rows(folder / f"{name}.txt", rows, header="", separator="\t")
    return folder
