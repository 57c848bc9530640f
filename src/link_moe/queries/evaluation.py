"""Queries of the 14 standard shapes (Ren & Leskovec 2020, arXiv:2010.11465), and how well their answers are ranked."""

import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError
from link_moe.progress import Progress
from link_moe.queries.logic import Links, Projection, proved, truths
from link_moe.queries.syntax import And, Entity, Not, Or, Query, Step, parse
from link_moe.tasks.metrics import MRR

log = logging.getLogger(__name__)

_PATTERNS = {
    "1p": "a -> r",
    "2p": "a -> r -> s",
    "3p": "a -> r -> s -> t",
    "2i": "a -> r and b -> s",
    "3i": "a -> r and b -> s and c -> t",
    "ip": "(a -> r and b -> s) -> t",
    "pi": "a -> r -> s and b -> t",
    "2u": "a -> r or b -> s",
    "up": "(a -> r or b -> s) -> t",
    "2in": "a -> r and not b -> s",
    "3in": "a -> r and b -> s and not c -> t",
    "inp": "(a -> r and not b -> s) -> t",
    "pin": "a -> r -> s and not b -> t",
    "pni": "not a -> r -> s and b -> t",
}
SHAPES = {shape: parse(pattern) for shape, pattern in _PATTERNS.items()}
NEGATED_SHAPES = tuple(shape for shape in SHAPES if "n" in shape)
TRAINING_SHAPES = tuple(shape for shape in SHAPES if shape not in ("ip", "pi", "2u", "up"))

ATTEMPTS_PER_QUERY = 200
_MOST_CHANGED_ANSWERS = 1000
_HITS_AT = (1, 3, 10)
_METRICS = ["mrr", *(f"hits@{k}" for k in _HITS_AT)]
_RECIPROCAL_RANKS = MRR().per_positive


class Case(NamedTuple):
    """`easy` [N] marks the answers on the known links, and `hard` [N] those that need a held-out link."""

    query: Query
    easy: Tensor
    hard: Tensor


def held_out_cases(shape: str, known: Links, full: Links, count: int, rng: np.random.Generator) -> list[Case]:
    """`count` queries that have a hard answer and a wrong one, or fewer if the attempts run out."""
    cases: list[Case] = []
    for query, answers in answered_queries(shape, full, ATTEMPTS_PER_QUERY * count, rng):
        easy = proved(query, known)
        gained, lost = int((answers & ~easy).sum()), int((easy & ~answers).sum())
        # A negation is put to the test only where a held-out link takes an answer away.
        telling = gained and (lost or shape not in NEGATED_SHAPES) and not (easy | answers).all()
        if telling and max(gained, lost) <= _MOST_CHANGED_ANSWERS:
            cases.append(Case(query, easy, answers & ~easy))
            if len(cases) == count:
                break
    return cases


def answered_queries(
    shape: str, links: Links, attempts: int, rng: np.random.Generator
) -> Iterator[tuple[Query, Tensor]]:
    """Distinct queries that have an answer, each with its answers as booleans [N]."""
    seen: set[Query] = set()
    linked = np.flatnonzero(links.degree)
    for _ in range(attempts):
        query = _grounded(SHAPES[shape], int(linked[rng.integers(len(linked))]), links, rng)
        if query is not None and query not in seen:
            seen.add(query)
            if (answers := proved(query, links)).any():
                yield query, answers


def _grounded(pattern: Query, entity: int, links: Links, rng: np.random.Generator, barred: int = -1) -> Query | None:
    """Names for the pattern, from a walk back from `entity`. Its last step may not take the relation `barred`."""
    names = links.names
    match pattern:
        case Entity():
            return Entity(names.ids[entity])
        case Step():
            sources, relations = links.into(entity)
            choices = sorted(set(relations.tolist()) - {barred})
            if not choices:
                return None
            relation = choices[rng.integers(len(choices))]
            sources, count = sources[relations == relation], len(names.relations)
            inverse = (relation + count) % (2 * count)
            source = _grounded(pattern.source, int(sources[rng.integers(len(sources))]), links, rng, inverse)
            return source and Step(source, names.relation_ids[relation % count], relation >= count)
        case Not():
            part = _grounded(pattern.part, entity, links, rng)
            return part and Not(part)
        case And() | Or():
            parts = [part for each in pattern.parts if (part := _grounded(each, entity, links, rng))]
            if len(set(parts)) < len(pattern.parts):
                return None
            # One order for the branches, so that a query is not drawn again with them exchanged.
            return type(pattern)(tuple(sorted(parts, key=str) if _alike(pattern.parts) else parts))


def _alike(patterns: tuple[Query, ...]) -> bool:
    return all(isinstance(each, Step) and isinstance(each.source, Entity) for each in patterns)


def sample_cases(known: Links, full: Links, per_shape: int, seed: int) -> dict[str, list[Case]]:
    """By shape, leaving out a shape of which none was found."""
    cases = {
        shape: held_out_cases(shape, known, full, per_shape, np.random.default_rng(derived_seed(seed, shape)))
        for shape in SHAPES
    }
    if not any(cases.values()):
        raise LinkMoeError("no query was found whose answers need a held-out link")
    if short := [f"{len(found)} of {shape}" for shape, found in cases.items() if len(found) < per_shape]:
        log.info("fewer than %d queries were found: %s", per_shape, ", ".join(short))
    return {shape: found for shape, found in cases.items() if found}


def baselines(known: Links) -> dict[str, Projection]:
    def popularity(truth: Tensor, relation: int) -> Tensor:
        """Whatever the sources, the share of the relation's heads that link to each entity. Degree breaks ties."""
        source, target = known.of(relation)
        votes = target.bincount(minlength=len(truth)) + torch.from_numpy(known.degree / (known.degree.max() + 1))
        return votes / (len(source.unique()) + 1)

    return {"traversal": known.follow, "popularity": popularity}


def metric_table(
    cases: Mapping[str, list[Case]], methods: Mapping[str, Projection], known: Links, progress: Progress
) -> pd.DataFrame:
    """Means over a query's hard answers, then over a shape's queries, then over the shapes without and with `not`."""
    rows = []
    with progress("evaluation", len(methods) * sum(map(len, cases.values()))) as advance:
        for shape, drawn in cases.items():
            for method, project in methods.items():
                metrics = []
                for case in drawn:
                    metrics.append(case_metrics(case, truths(case.query, known.names, project)[case.query]))
                    advance()
                rows.append([shape, method, len(drawn), *np.mean(metrics, axis=0)])
    table = pd.DataFrame(rows, columns=["shape", "method", "queries", *_METRICS])
    kinds = table.assign(shape=np.where(table["shape"].isin(NEGATED_SHAPES), "negated", "positive"))
    means = kinds.groupby(["shape", "method"], sort=False).agg({"queries": "sum"} | dict.fromkeys(_METRICS, "mean"))
    return pd.concat([table, means.reset_index()], ignore_index=True)


def case_metrics(case: Case, scores: Tensor) -> list[float]:
    """Each hard answer is ranked among the entities that are neither easy nor hard, a tie counting one half."""
    reciprocal = _RECIPROCAL_RANKS(scores[case.hard], scores[~(case.easy | case.hard)])
    return [float(reciprocal.mean()), *(float((reciprocal >= 1 / k).double().mean()) for k in _HITS_AT)]
