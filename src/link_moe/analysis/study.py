"""What every analysis starts from: a run's held-out pairs, and each model's scores for them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path

import numpy as np
import torch

from link_moe.errors import LinkMoeError
from link_moe.run.folder import Metrics, Run
from link_moe.run.schema import GATE
from link_moe.serving.predictor import MIXTURE, Predictor
from link_moe.tasks.metrics import link_hits, link_merits
from link_moe.tasks.ranking import RankingSet, Role

COSINE = "cosine"
_SMALL_K, _LARGE_K, _MANY_NEGATIVES = 3, 20, 10_000  # the paper's K for its small graphs, and for OGB's
_WHOLE_POOL, _STRIDE = 25_000, 12


@dataclass(frozen=True)
class Study:
    """P pairs, of which L are links.

    Attributes:
        experts: the M experts that the gate weighs. A heuristic may be one.
        heuristics: the columns that rank links alone.
        scores: of the mixture, each expert and each heuristic, [P].
        columns: what the gate reads, on its logarithmic scales, [P]. Without features there is no `cosine`.
        weights: the gate's, [L, M].
        mixed: the saved gate's scores [P] when it may use only the given experts. A large pool is sampled.
        costs: by expert, its `seconds` and `parameters`, if it trained in this run.
        metrics: what `metrics.json` holds.
    """

    ranking_set: RankingSet
    experts: list[str]
    heuristics: list[str]
    scores: dict[str, np.ndarray]
    columns: dict[str, np.ndarray]
    weights: np.ndarray
    mixed: Callable[[list[str]], np.ndarray]
    costs: dict[str, dict[str, float]]
    metrics: Metrics

    def kind(self, model: str) -> str:
        return MIXTURE if model == MIXTURE else "heuristic" if model in self.heuristics else "expert"

    def chosen_k(self, k: int | None) -> int:
        negatives = self.ranking_set.own_negatives or len(self.ranking_set.rows(Role.NEGATIVE))
        if k is None:
            many = negatives >= _MANY_NEGATIVES and not self.ranking_set.groups.are_complete
            return _LARGE_K if many else max(min(_SMALL_K, negatives), 1)
        if not (isinstance(k, Integral) and 0 < k <= negatives):
            raise LinkMoeError(f"k must be a whole number from 1 to the {negatives:,} negatives, not {k!r}")
        return int(k)

    def hits(self, scores: np.ndarray, k: int) -> np.ndarray:
        """Whether each link is right at Hits@K, [L, D]. D is 2 for typed links, which are ranked from both ends."""
        return link_hits(self.ranking_set, torch.tensor(scores), k).numpy().astype(bool)

    def merits(self, scores: np.ndarray) -> np.ndarray:
        """Each link's term of the expected MRR."""
        return self.with_missed(link_merits(self.ranking_set, torch.tensor(scores)).numpy())

    def with_missed(self, per_link: np.ndarray) -> np.ndarray:
        """One value a link, and a zero for each link that no model could score, as in `metrics.json`."""
        return np.pad(per_link.mean(axis=1), (0, self.ranking_set.missed))


Studied = str | Path | Run | Study  # a study may serve several tables


def study_of(run: Studied) -> Study:
    """Of the test set or, if there is none, of the validation set. No expert is loaded."""
    if isinstance(run, Study):
        return run
    run = run if isinstance(run, Run) else Run.open(run)
    part, predictor = "test" if "test" in run.metrics else "valid", run.predictor(with_experts=False)
    cached, experts = run.cached(part), [name for name in predictor.names if name in run.metrics[part]]
    held_out, inputs = cached.ranking_set, cached.inputs

    def using(allowed: list[str]) -> Predictor:
        return replace(predictor, left_out=set(predictor.names) - set(allowed))

    scores = using(experts).combine(held_out.graph, inputs, run.logits(GATE, part) if part == "valid" else None)
    rows, places = _stand_ins(held_out, scores.score)

    def mixed(allowed: list[str]) -> np.ndarray:
        return using(allowed).combine(held_out.graph, inputs.take(rows)).score[places]

    columns = dict(zip(predictor.heuristics.columns, scores.heuristics.T, strict=True))
    if not held_out.graph.num_features:
        columns.pop(COSINE, None)
    weights = using(experts).combine(held_out.graph, inputs.take(held_out.rows(Role.POSITIVE))).weights
    weights = weights[:, [predictor.names.index(name) for name in experts]].astype(float)
    by_model, heuristics = using(experts).by_model(scores), list(predictor.heuristics.reported)
    costs = {name: cost for name in experts if (cost := run.cost(name))}
    return Study(held_out, experts, heuristics, by_model, columns, weights, mixed, costs, run.metrics)


def _stand_ins(held_out: RankingSet, scores: np.ndarray) -> tuple[np.ndarray | slice, np.ndarray | slice]:
    """The rows that are scored, and each row's place among those. The best of the pool stand for themselves."""
    if len(pool := held_out.rows(Role.POOL)) <= _WHOLE_POOL:
        return slice(None), slice(None)
    found = np.arange(len(scores))
    far = pool[np.argsort(-scores[pool], kind="stable")[_WHOLE_POOL:]]
    found[far] = far[::_STRIDE].repeat(_STRIDE)[: len(far)]
    return np.unique(found, return_inverse=True)
