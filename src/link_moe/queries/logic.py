"""Product fuzzy logic over sets of entities. On truths of 0 and 1 it is plain set logic."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from link_moe.queries.links import Links, Names
from link_moe.queries.tree import And, Entity, Not, Or, Query, Step, bottom_up

# From the truth of each source [N], along a relation or its inverse, to the truth of each target [N].
Projection = Callable[[Tensor, int], Tensor]
Truths = dict[Query, Tensor]


def truths(query: Query, names: Names, project: Projection) -> Truths:
    """How far each entity belongs to each node of the query, as float64 [N]. Engines differ in `project` alone."""
    found: Truths = {}
    for node in dict.fromkeys(bottom_up(query)):
        match node:
            case Entity(name=name):
                found[node] = torch.zeros(len(names.ids), dtype=torch.float64)
                found[node][names.entities[name]] = 1
            case Step(source=source):
                found[node] = project(found[source], names.relation(node))
            case Not(part=part):
                found[node] = 1 - found[part]
            case And(parts=parts):
                found[node] = reduce(torch.mul, (found[part] for part in parts))
            case Or(parts=parts):
                found[node] = reduce(either, (found[part] for part in parts))
    return found


def proved(query: Query, links: Links) -> Tensor:
    """Booleans [N]: the answers if `links` were all the links there are."""
    return truths(query, links.names, links.follow)[query] > 0


def either(first: Tensor, second: Tensor) -> Tensor:
    """In this form it keeps tiny truths, and is exactly 1 if either is."""
    return first + second * (1 - first)
