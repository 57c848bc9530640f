"""The held-out links in groups of like structure, and how each model and the gate treat each group."""

import numpy as np
import pandas as pd

from link_moe.analysis.study import COSINE, Study
from link_moe.data.pair_set import Role

GROUPS = 5


def groups_table(study: Study, k: int | None) -> pd.DataFrame:
    k = study.chosen_k(k)
    hits = {model: study.hits(scores, k) for model, scores in study.scores.items()}
    rows = []
    for by, values in _link_facts(study).items():
        for low, high in ranges(values):
            members = (low <= values) & (values <= high)
            group = (by, _label(low, high), low, high, int(members.sum()), members.mean())
            weights = dict(zip(study.experts, study.weights[members].mean(axis=0), strict=True))
            rows += [(*group, model, hits[model][members].mean(), weights.get(model, np.nan)) for model in hits]
    return pd.DataFrame(rows, columns=["by", "group", "low", "high", "links", "share", "model", "hits", "weight"])


def ranges(values: np.ndarray) -> list[tuple[float, float]]:
    """The least and greatest value of each group. Each in turn comes as near as it can to an even share of the rest.

    Quantiles would not do: where most links have no common neighbour, their edges tie and leave groups empty.
    """
    distinct, counts = np.unique(values, return_counts=True)
    found = []
    for left in range(min(GROUPS, len(distinct)), 0, -1):
        sizes = counts[: len(counts) - left + 1].cumsum()  # a value is kept for each later group
        last = int(np.abs(sizes - counts.sum() / left).argmin())
        found.append((float(distinct[0]), float(distinct[last])))
        distinct, counts = distinct[last + 1 :], counts[last + 1 :]
    return found


def _link_facts(study: Study) -> dict[str, np.ndarray]:
    """Undoes the scales of `Heuristics`. The degree is that of the end with fewer links."""
    links = study.pair_set.rows(Role.POSITIVE)
    column = {name: values[links] for name, values in study.columns.items()}
    nearness = np.exp(column["sp"]) - 0.05
    facts = {
        "cn": np.expm1(column["cn"]).round(),
        "sp": np.where(nearness > 1e-4, 1 / nearness.clip(1e-4), np.inf).round(),
    }
    if COSINE in column:
        facts[COSINE] = column[COSINE].round(3) + 0.0  # adding zero turns -0 into 0
    return facts | {"degree": np.expm1(np.minimum(column["low_degree"], column["high_degree"])).round()}


def _label(low: float, high: float) -> str:
    if np.isinf(high):
        return "no path" if np.isinf(low) else f"{low:g}+"
    return f"{low:g}" if low == high else f"{low:g} to {high:g}"
