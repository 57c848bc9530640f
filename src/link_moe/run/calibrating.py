"""Gathering the scores from which a run's probabilities follow."""

from typing import NamedTuple

import numpy as np

from link_moe.gate.folds import without_repeats
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.graph import Pairs
from link_moe.heuristics.blocks import LARGE
from link_moe.heuristics.candidates import near_pairs
from link_moe.serving.calibration import Calibration, listable_links
from link_moe.serving.lists import proposals_per_node
from link_moe.serving.predictor import Predictor
from link_moe.serving.session import Session
from link_moe.tasks.ranking import Role
from link_moe.tasks.space import among_sorted
from link_moe.tasks.split import LEFT_OUT, ServedGraph, Split, held_out_links

_FEWEST_LINKS, _FEWEST_ABOVE = 100, 30


class Scored(NamedTuple):
    """Pairs' scores, how many each stands for, and whether each is far, which means that it is no candidate."""

    score: np.ndarray
    weight: np.ndarray
    is_far: np.ndarray

    def without_far_above(self, score: float) -> "Scored":
        return Scored(*(column[~self.is_far | (self.score <= score)] for column in self))


def calibrate(predictor: Predictor, split: Split, sets: dict[str, CachedSet], seed: int) -> Calibration:
    if not split.task.is_plain:  # its held-out links are no sample of those that the served graph lacks
        return Session(predictor, split.served, seed).calibration
    graph, valid, negatives = split.graph, without_repeats(sets["valid"]), sets["gate"]
    is_typed = valid.ranking_set.groups.are_complete

    def scored(session: Session, pairs: Pairs, score: np.ndarray, weight: np.ndarray) -> Scored:
        if not is_typed and graph.num_nodes <= LARGE:  # the candidates then hold nearly all the plausible pairs
            return Scored(score, weight, np.zeros(len(score), bool))
        listed = [near_pairs(session.graph).keys]
        if is_typed:
            listed.append(session.proposals(proposals_per_node(session.graph)))
        return Scored(score, weight, ~np.any([among_sorted(graph.keys(pairs), keys) for keys in listed], axis=0))

    def sampled(session: Session) -> Scored:
        pairs, weight = session.open_sample()
        return scored(session, pairs, session.logits(pairs), weight)

    def cached(inputs: GateInputs, weight: np.ndarray) -> Scored:
        return scored(training, inputs.pairs, predictor.combine(graph, inputs).score, weight)

    training = Session(predictor, ServedGraph(split.nodes, graph, split.seen, split.seen_non_links, {}), seed)
    # A curve that was fitted without reverse links would say nothing about them.
    rows = valid.ranking_set.rows(Role.POSITIVE)[: None if predictor.reverse_links_expert is None else 0]
    links = cached(valid.inputs.take(rows), np.ones(len(rows)))
    # The cached negatives of typed links were drawn before any expert could propose the best.
    others = sampled(training) if is_typed else cached(negatives.inputs, negatives.ranking_set.weight)
    if split.is_tested_on_new_nodes:
        num_tested = len(split.sets.get(LEFT_OUT, ()))
    else:
        num_tested = len(held_out_links(split.sets, "test")) if "test" in split.sets else 0
    num_tested += len(held_out_links(split.sets, "valid")) - len(split.sets["valid"].rows(Role.POSITIVE))
    open_pairs = sampled(Session(predictor, split.served, seed))
    return calibration_of(links, others, open_pairs, listable_links(split.served.known), num_tested)


def calibration_of(links: Scored, others: Scored, open_pairs: Scored, num_known: int, num_tested: int) -> Calibration:
    """Among billions of pairs, a uniform sample meets too few of the plausible ones that are no candidates.

    One that it does meet outweighs all the links, and if it meets none, their links are credited to the candidates.
    So far pairs are left out above the score where the sample runs thin, and the rest are weighed up.
    """
    heavy = np.sort(others.score[others.is_far & (others.weight > len(links.score))])
    limit = heavy[-_FEWEST_ABOVE] if len(heavy) > _FEWEST_ABOVE else np.inf
    if len(links.without_far_above(limit).score) < _FEWEST_LINKS:
        limit = np.inf
    seen, others, open_pairs = (each.without_far_above(limit) for each in (links, others, open_pairs))
    unseen, gain = len(links.score) - len(seen.score), max(len(links.score), 1) / max(len(seen.score), 1)
    samples = others.score, gain * others.weight, open_pairs.score, gain * open_pairs.weight
    return Calibration(seen.score, *samples, num_known, num_tested + unseen)
