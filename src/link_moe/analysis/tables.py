"""The analyses of Ma et al. 2024 (arXiv:2402.08583, sections 3, 5.4 and 5.5), from a run's caches.

Each is measured on the test links, or on the validation links of a run without any. Metrics are fractions.
"""

from functools import lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import bootstrap, norm, sem

from link_moe.analysis.study import COSINE, Studied, Study, study_of
from link_moe.serving.predictor import MIXTURE
from link_moe.tasks.ranking import Role

GROUPS = 5
RESAMPLES, _MOST_RESAMPLED = 2000, 2000
_BITS = 40
_KINDS = (MIXTURE, "expert", "heuristic")


def comparison(run: Studied) -> pd.DataFrame:
    """A row for the mixture, each expert and each heuristic: `model`, `kind`, and the metrics of `metrics.json`.

    `low` and `high` bound the 95% interval of `expected_mrr`. `lead` is the mixture's expected MRR less the model's,
    and `lead_low` and `lead_high` bound it, paired by link. Models are ordered by `valid_expected_mrr` within a kind.
    """
    study = study_of(run)
    merits = {model: study.merits(scores) for model, scores in study.scores.items()}
    valid = {model: study.metrics["valid"][model]["expected_mrr"] for model in merits}
    rows = []
    for model in sorted(merits, key=lambda model: (_KINDS.index(study.kind(model)), -valid[model])):
        found = study.metrics[study.ranking_set.name][model]
        own, lead = mean_with_interval(merits[model]), mean_with_interval(merits[MIXTURE] - merits[model])
        rows.append(
            {"model": model, "kind": study.kind(model), "valid_expected_mrr": valid[model]}
            | {"expected_mrr": found["expected_mrr"], "low": own.low, "high": own.high}
            | {"lead": lead.mean, "lead_low": lead.low, "lead_high": lead.high}
            | found
        )
    return pd.DataFrame(rows)


def contributions(run: Studied) -> pd.DataFrame:
    """For each `expert`, its expected MRR `alone`, and its `gain`: what the mixture loses when the gate may not use it.

    `low` and `high` bound the gain's 95% interval, `weight` is the gate's mean weight over the links, and `seconds`
    and `parameters` are the cost. The gate is not retrained. A run's only expert has no gain. For the gains, a
    sample stands for all but the 25,000 best non-links of the pool.
    """
    study = study_of(run)
    whole, rows = study.merits(study.mixed(study.experts)), []
    for expert, weight in zip(study.experts, study.weights.mean(axis=0), strict=True):
        others = [name for name in study.experts if name != expert]
        gain = mean_with_interval(whole - study.merits(study.mixed(others))) if others else [np.nan] * 3
        cost = [study.costs.get(expert, {}).get(name, np.nan) for name in ("seconds", "parameters")]
        rows.append((expert, study.merits(study.scores[expert]).mean(), *gain, weight, *cost))
    return pd.DataFrame(rows, columns=["expert", "alone", "gain", "low", "high", "weight", "seconds", "parameters"])


def overlap(run: Studied, k: int | None = None) -> pd.DataFrame:
    """For each two models, the Jaccard index of the links that they get right at Hits@K; NaN if neither gets any.

    K is by default 3, or 20 against 10,000 negatives or more. `cosine` is the similarity of the nodes' features.
    """
    study = study_of(run)
    k, scores = study.chosen_k(k), study.scores | _heuristics(study)
    right = np.stack([study.hits(values, k).ravel() for values in scores.values()]).astype(float)
    both = right @ right.T
    either = both.diagonal() + both.diagonal()[:, None] - both
    return pd.DataFrame(both / np.where(either > 0, either, np.nan), pd.Index(scores, name="model"), list(scores))


def heuristic_pairs(run: Studied, k: int | None = None) -> pd.DataFrame:
    """For each two heuristics, Hits@K of their sum once each is scaled to [0, 1]. The diagonal is each alone."""
    study = study_of(run)
    k, heuristics = study.chosen_k(k), _heuristics(study)
    ranked = study.ranking_set.role != Role.POOL
    # The exponential is the heuristic plus a constant, which the scaling removes. For `sp` it is 1 / distance.

    @lru_cache(2)  # a knowledge graph's columns are too long to hold them all
    def scaled(name: str) -> np.ndarray:
        return _scaled(heuristics[name] if name == COSINE else np.exp(heuristics[name]), ranked)

    table = pd.DataFrame(np.nan, pd.Index(heuristics, name="heuristic"), list(heuristics))
    for first, second in combinations_with_replacement(heuristics, 2):
        scores = heuristics[first] if first == second else _rounded(scaled(first) + scaled(second))
        table.loc[first, second] = table.loc[second, first] = study.with_missed(study.hits(scores, k)).mean()
    return table


def _heuristics(study: Study) -> dict[str, np.ndarray]:
    return {name: study.columns[name] for name in (*study.heuristics, COSINE) if name in study.columns}


def _scaled(values: np.ndarray, ranked: np.ndarray) -> np.ndarray:
    return (values - values[ranked].min()) / (np.ptp(values[ranked]) or 1.0)


def _rounded(values: np.ndarray) -> np.ndarray:
    """So that 1/3 + 1/6 ties with 1/2, while tiny Katz indices keep their order."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(mantissa * 2.0**_BITS), exponent - _BITS)


def groups(run: Studied, k: int | None = None) -> pd.DataFrame:
    """Each model's Hits@K, and the gate's mean weight on it, within five groups of the links.

    A row has `by` (`cn`, `sp`, `cosine` or `degree`), `group`, its `low` and `high` value, its `links` and their
    `share`, and then `model`, `hits` and `weight`. Equal values stay together, so there may be fewer groups.
    """
    study = study_of(run)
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
    links = study.ranking_set.rows(Role.POSITIVE)
    column = {name: values[links] for name, values in study.columns.items()}
    facts = {"cn": np.expm1(column["cn"]).round()}
    if "sp" in column:
        nearness = np.exp(column["sp"]) - 0.05
        facts["sp"] = np.where(nearness > 1e-4, 1 / nearness.clip(1e-4), np.inf).round()
    if COSINE in column:
        facts[COSINE] = column[COSINE].round(3) + 0.0  # adding zero turns -0 into 0
    return facts | {"degree": np.expm1(np.minimum(column["low_degree"], column["high_degree"])).round()}


def _label(low: float, high: float) -> str:
    if np.isinf(high):
        return "no path" if np.isinf(low) else f"{low:g}+"
    return f"{low:g}" if low == high else f"{low:g} to {high:g}"


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def mean_with_interval(per_link: np.ndarray) -> Interval:
    """With many links, the normal interval is the same as the resampled one, and quicker."""
    if len(per_link) <= _MOST_RESAMPLED:
        return resampled(per_link)
    mean, margin = float(per_link.mean()), float(norm.ppf(0.975) * sem(per_link))
    return Interval(mean, mean - margin, mean + margin)


def resampled(*samples: np.ndarray) -> Interval:
    """The mean of the samples' means, with its 95% percentile interval when each sample is resampled on its own."""

    def mean(*drawn: np.ndarray, axis: int = -1) -> np.ndarray:
        return np.mean([each.mean(axis=axis) for each in drawn], axis=0)

    if min(map(len, samples)) < 2:
        return Interval(float(mean(*samples)), np.nan, np.nan)
    found = bootstrap(samples, mean, n_resamples=RESAMPLES, batch=100, method="percentile", random_state=0)
    return Interval(float(mean(*samples)), *map(float, found.confidence_interval))
