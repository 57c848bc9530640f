"""The analyses of Ma et al. 2024 (arXiv:2402.08583, sections 3, 5.4 and 5.5), from a run's caches.

Each is measured on the test links, or on the validation links of a run without any. Figures are fractions.
"""

from pathlib import Path

import pandas as pd

from link_moe.analysis.agreement import overlap_table, pairs_table
from link_moe.analysis.grouping import groups_table
from link_moe.analysis.standings import comparison_table, contributions_table
from link_moe.analysis.stored_run import StoredRun


def comparison(run: str | Path) -> pd.DataFrame:
    """A row for the mixture, each expert and each heuristic: `model`, `kind`, and the figures of `metrics.json`.

    `low` and `high` bound the 95% interval of `expected_mrr`. `lead` is the mixture's expected MRR less the model's,
    and `lead_low` and `lead_high` bound it, paired by link. Models are ordered by `valid_expected_mrr` within a kind.
    """
    stored = StoredRun(run)
    return comparison_table(stored.study, stored.metrics)


def overlap(run: str | Path, k: int | None = None) -> pd.DataFrame:
    """For each two models, the Jaccard index of the links that they get right at Hits@K; NaN if neither gets any.

    K is by default 3, or 20 against 10,000 negatives or more. `cosine` is the similarity of the nodes' features.
    """
    return overlap_table(StoredRun(run).study, k)


def heuristic_pairs(run: str | Path, k: int | None = None) -> pd.DataFrame:
    """For each two heuristics, Hits@K of their sum once each is scaled to [0, 1]. The diagonal is each alone."""
    return pairs_table(StoredRun(run).study, k)


def groups(run: str | Path, k: int | None = None) -> pd.DataFrame:
    """Each model's Hits@K, and the gate's mean weight on it, within five groups of the links.

    A row has `by` (`cn`, `sp`, `cosine` or `degree`), `group`, its `low` and `high` value, its `links` and their
    `share`, and then `model`, `hits` and `weight`. Equal values stay together, so there may be fewer groups.
    """
    return groups_table(StoredRun(run).study, k)


def contributions(run: str | Path) -> pd.DataFrame:
    """For each `expert`, its expected MRR `alone`, and its `gain`: what the mixture loses when the gate may not use it.

    `low` and `high` bound the gain's 95% interval, `weight` is the gate's mean weight over the links, and `seconds`
    and `parameters` are the cost. The gate is not retrained. A run's only expert has no gain.
    """
    stored = StoredRun(run)
    return contributions_table(stored.study, stored.costs)
