"""How good each model is, what each expert adds, and how sure both are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import bootstrap, norm, sem

from link_moe.analysis.benchmark.comparison import RESAMPLES, Difference
from link_moe.analysis.study import MIXTURE, Study

_KINDS = (MIXTURE, "expert", "heuristic")
_MOST_RESAMPLED = 2000


def comparison_table(study: Study, metrics: Mapping[str, Any]) -> pd.DataFrame:
    merits = {model: study.merits(scores) for model, scores in study.scores.items()}
    valid = {model: metrics["valid"][model]["expected_mrr"] for model in merits}
    rows = []
    for model in sorted(merits, key=lambda model: (_KINDS.index(study.kind(model)), -valid[model])):
        figures = metrics[study.pair_set.name][model]
        own, lead = mean_with_interval(merits[model]), mean_with_interval(merits[MIXTURE] - merits[model])
        rows.append(
            {"model": model, "kind": study.kind(model), "valid_expected_mrr": valid[model]}
            | {"expected_mrr": figures["expected_mrr"], "low": own.low, "high": own.high}
            | {"lead": lead.mean, "lead_low": lead.low, "lead_high": lead.high}
            | figures
        )
    return pd.DataFrame(rows)


def contributions_table(study: Study, costs: Mapping[str, Mapping[str, float]]) -> pd.DataFrame:
    # On the validation links the mixture's own scores come from the gate's twins, which are not kept.
    whole = study.merits(study.mixed(study.experts) if study.pair_set.name == "valid" else study.scores[MIXTURE])
    rows = []
    for expert, weight in zip(study.experts, study.weights.mean(axis=0), strict=True):
        others = [name for name in study.experts if name != expert]
        gain = mean_with_interval(whole - study.merits(study.mixed(others))) if others else [np.nan] * 3
        cost = [costs.get(expert, {}).get(name, np.nan) for name in ("seconds", "parameters")]
        rows.append((expert, study.merits(study.scores[expert]).mean(), *gain, weight, *cost))
    return pd.DataFrame(rows, columns=["expert", "alone", "gain", "low", "high", "weight", "seconds", "parameters"])


def mean_with_interval(per_link: np.ndarray) -> Difference:
    """The 95% percentile interval under resampling of the links. With many, the normal one is the same and quicker."""
    mean = float(per_link.mean())
    if len(per_link) < 2:
        return Difference(mean, np.nan, np.nan)
    if len(per_link) > _MOST_RESAMPLED:
        margin = float(norm.ppf(0.975) * sem(per_link))
        return Difference(mean, mean - margin, mean + margin)
    found = bootstrap([per_link], np.mean, n_resamples=RESAMPLES, method="percentile", random_state=0)
    return Difference(mean, *map(float, found.confidence_interval))
