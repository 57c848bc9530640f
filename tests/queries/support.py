"""Random typed graphs, and the answers to a query by brute force over a set of triples."""

import numpy as np
import torch

from link_moe import Graph
from link_moe.graph.nodes import NodeIds
from link_moe.queries.logic import Links, Names
from link_moe.queries.syntax import And, Entity, Not, Or, Step

ENTITIES = [f"e{index}" for index in range(24)]
RELATIONS = ["r0", "r1", "r2"]
NAMES = Names(NodeIds(ENTITIES, relations=RELATIONS))


def random_triples(seed, count=150, known_share=0.7):
    """The known triples, and all true ones, as sets of (head, relation, tail). Self-loops occur."""
    rng = np.random.default_rng(seed)
    triples = sorted(
        set(zip(*(rng.choice(each, count).tolist() for each in (ENTITIES, RELATIONS, ENTITIES)), strict=True))
    )
    return {triple for triple in triples if rng.random() < known_share}, set(triples)


def links_of(triples):
    rows = np.array([(ENTITIES.index(h), ENTITIES.index(t), RELATIONS.index(r)) for h, r, t in triples])
    graph = Graph(rows[:, :2].T, len(ENTITIES), directed=True, edge_type=rows[:, 2], num_relations=len(RELATIONS))
    return Links(NAMES, graph)


def dense(triples):
    """[2 R, N, N], with the inverses last."""
    table = [[[(h, r, t) in triples for t in ENTITIES] for h in ENTITIES] for r in RELATIONS]
    forward = torch.tensor(table, dtype=torch.float64)
    return torch.cat([forward, forward.transpose(1, 2)])


def holds(query, entity, triples, entities=ENTITIES):
    """The query as a formula about one entity, trying every value of every variable."""
    if isinstance(query, Entity):
        return entity == query.name
    if isinstance(query, Step):
        return any(
            ((entity, query.relation, other) if query.inverse else (other, query.relation, entity)) in triples
            and holds(query.source, other, triples, entities)
            for other in entities
        )
    if isinstance(query, Not):
        return not holds(query.part, entity, triples, entities)
    return {And: all, Or: any}[type(query)](holds(part, entity, triples, entities) for part in query.parts)


def brute_force(query, triples, entities=ENTITIES):
    return {entity for entity in entities if holds(query, entity, triples, entities)}


def named(mask):
    return {entity for entity, marked in zip(ENTITIES, mask.tolist(), strict=True) if marked}


def random_query(rng, depth, entities=ENTITIES, relations=RELATIONS):
    kind = rng.choice([Step, Step, Step, Not, And, Or]) if depth else Entity
    if kind is Entity:
        return Entity(entities[rng.integers(len(entities))])
    parts = tuple(random_query(rng, depth - 1, entities, relations) for _ in range(2 if kind in (And, Or) else 1))
    if kind is Step:
        return Step(parts[0], relations[rng.integers(len(relations))], bool(rng.integers(2)))
    return Not(parts[0]) if kind is Not else kind(parts)
