"""How far two models find the same links, and how well two heuristics do together."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from link_moe.analysis.study import COSINE, Study
from link_moe.data.pair_set import Role

_BITS = 40


def overlap_table(study: Study, k: int | None) -> pd.DataFrame:
    k, scores = study.chosen_k(k), study.scores | _heuristics(study)
    right = np.stack([study.hits(values, k).ravel() for values in scores.values()]).astype(float)
    both = right @ right.T
    either = both.diagonal() + both.diagonal()[:, None] - both
    return pd.DataFrame(both / np.where(either > 0, either, np.nan), pd.Index(scores, name="model"), list(scores))


def pairs_table(study: Study, k: int | None) -> pd.DataFrame:
    k, heuristics = study.chosen_k(k), _heuristics(study)
    ranked = study.pair_set.role != Role.POOL
    # The exponential is the heuristic plus a constant, which the scaling removes. For `sp` it is 1 / distance.
    scaled = {
        name: _scaled(values if name == COSINE else np.exp(values), ranked) for name, values in heuristics.items()
    }
    table = pd.DataFrame(np.nan, pd.Index(heuristics, name="heuristic"), list(heuristics))
    for first, second in combinations_with_replacement(heuristics, 2):
        scores = heuristics[first] if first == second else _rounded(scaled[first] + scaled[second])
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
