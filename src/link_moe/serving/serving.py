"""The last step of a run: measure its lists of new links, and gather what their probabilities need."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from link_moe.digests import derived_seed
from link_moe.gate.inputs import CachedSet
from link_moe.graph import Graph, Pairs
from link_moe.heuristics.triple_scores import heuristic_names
from link_moe.progress import Progress
from link_moe.serving.calibration import Calibration
from link_moe.serving.lists import coverage, list_figures, listable_keys, sample_of
from link_moe.serving.predictor import Predictor, count_passes
from link_moe.tasks.negatives import NEGATIVES, Strata
from link_moe.tasks.ranking import Role
from link_moe.tasks.space import PairSpace
from link_moe.tasks.split import LEFT_OUT, Split, held_out_links


@dataclass(frozen=True)
class ListReport:
    """Where the figures are estimates, from the candidates of a random sample of the nodes, `sampled_*` count those."""

    figures: dict[str, dict[str, float]]
    candidates: int
    possible: int
    coverage: float
    sampled_nodes: int = 0
    sampled_candidates: int = 0


def measure_lists(predictor: Predictor, split: Split, progress: Progress) -> ListReport:
    keys, heuristics = listable_keys(split), heuristic_names(split.graph)
    names = ["mixture", *predictor.experts, *heuristics]
    sample, columns = sample_of(split.graph, keys, predictor.budget.most_listed), [np.empty((len(names), 0))]
    with progress("lists", count_passes(sample.keys)) as advance:
        for pairs, opinions in predictor.passes(split.graph, sample.keys, advance):
            logits = [
                predictor.alone(name, split.graph, pairs) if np.isnan(column).any() else column
                for name, column in zip(predictor.experts, opinions.logits.T, strict=True)
            ]
            columns.append(np.vstack([opinions.score, *logits, opinions.heuristics.T[: len(heuristics)]]))
        scores = dict(zip(names, np.hstack(columns), strict=True))
        figures = list_figures(split, sample, scores)
    sampled = (len(sample.owners), len(sample.keys)) if sample.share < 1 else (0, 0)
    return ListReport(figures, len(keys), PairSpace(split.seen).count(), coverage(split, keys), *sampled)


def calibrate(
    predictor: Predictor, split: Split, sets: dict[str, CachedSet], seed: int, advance: Callable[[], None]
) -> Calibration:
    valid, negatives = sets["valid"], sets["gate"]
    links = predictor.gate.score(valid.inputs.take(valid.ranking_set.rows(Role.POSITIVE)))
    if predictor.for_ways_back is not None:  # a curve fitted without ways back would say nothing about them
        links = links[:0]
    others = predictor.gate.score(negatives.inputs).numpy(), negatives.ranking_set.weight
    advance()
    if split.serving_graph is not split.graph:
        predictor.forget_graphs()
    open_pairs = _open_pairs(predictor, split.serving_graph, split.known, split.non_links, seed)
    if split.is_tested_on_new_nodes:
        num_tested = len(split.sets.get(LEFT_OUT, ()))
    else:
        num_tested = len(held_out_links(split.sets, "test")) if "test" in split.sets else 0
    num_tested += len(held_out_links(split.sets, "valid")) - len(split.sets["valid"].rows(Role.POSITIVE))
    return Calibration(links.numpy(), *others, *open_pairs, split.known.num_links, num_tested)


def recalibrated(
    calibration: Calibration, predictor: Predictor, graph: Graph, non_links: Pairs, seed: int
) -> Calibration:
    """The run's curve, moved until a new graph's probabilities add up to its own missing links."""
    scores, weight = _open_pairs(predictor, graph, graph, non_links, seed)
    return replace(calibration, open_pairs=scores, open_weight=weight, num_known=graph.num_links)


def _open_pairs(
    predictor: Predictor, graph: Graph, known: Graph, non_links: Pairs, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    pairs, weight = Strata(graph, known).draw(NEGATIVES, np.random.default_rng(derived_seed(seed, "open pairs")))
    is_open = ~np.isin(graph.keys(pairs), graph.keys(non_links))
    if not is_open.any():  # every pair is labelled, so there is nothing to list either
        is_open[:] = True
    return predictor.opinions(graph, pairs[is_open]).score, weight[is_open]
