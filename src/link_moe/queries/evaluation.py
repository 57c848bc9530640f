"""How well the answers that need a missing link are ranked."""

import logging
from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError
from link_moe.metrics import MRR
from link_moe.mixture.progress import Progress
from link_moe.queries.links import Links
from link_moe.queries.logic import Projection, truths
from link_moe.queries.sampling import NEGATED_SHAPES, SHAPES, Case, held_out_cases

log = logging.getLogger(__name__)

_HITS_AT = (1, 3, 10)
_FIGURES = ["mrr", *(f"hits@{k}" for k in _HITS_AT)]
_RECIPROCAL_RANKS = MRR().per_positive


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


def figure_table(
    cases: Mapping[str, list[Case]], methods: Mapping[str, Projection], known: Links, progress: Progress
) -> pd.DataFrame:
    """Means over a query's hard answers, then over a shape's queries, then over the shapes without and with `not`."""
    rows = []
    with progress("evaluation", len(methods) * sum(map(len, cases.values()))) as advance:
        for shape, drawn in cases.items():
            for method, project in methods.items():
                figures = []
                for case in drawn:
                    figures.append(case_figures(case, truths(case.query, known.names, project)[case.query]))
                    advance()
                rows.append([shape, method, len(drawn), *np.mean(figures, axis=0)])
    table = pd.DataFrame(rows, columns=["shape", "method", "queries", *_FIGURES])
    kinds = table.assign(shape=np.where(table["shape"].isin(NEGATED_SHAPES), "negated", "positive"))
    means = kinds.groupby(["shape", "method"], sort=False).agg({"queries": "sum"} | dict.fromkeys(_FIGURES, "mean"))
    return pd.concat([table, means.reset_index()], ignore_index=True)


def case_figures(case: Case, scores: Tensor) -> list[float]:
    """Each hard answer is ranked among the entities that are neither easy nor hard, a tie counting one half."""
    reciprocal = _RECIPROCAL_RANKS(scores[case.hard], scores[~(case.easy | case.hard)])
    return [float(reciprocal.mean()), *(float((reciprocal >= 1 / k).double().mean()) for k in _HITS_AT)]
