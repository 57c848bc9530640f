"""Pair features from what links carry or lack: weights, repeated events, and known non-links."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.heuristics.blocks import Columns, Describe, Description, RankerBlock
from link_moe.kernels.products import entries_of_product
from link_moe.kernels.rows import kept_rows, row_dots

_MEMORIES = (0.01, 0.1)


def _rows(matrix: Any) -> sparse.csr_array:
    return kept_rows(sparse.csr_array(matrix, dtype=np.float32))


def _shares(matrix: sparse.csr_array) -> sparse.csr_array:
    return _rows(sparse.diags_array(1 / np.maximum(matrix.sum(axis=1), 1e-9)) @ matrix)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.log((above + 1e-7) / (below + 1e-7))


class Weights(RankerBlock):
    """For weighted links. A column compares a weighted sum with the plain one, so equal weights make it 0."""

    name = "weights"
    version = 1
    about_pair: ClassVar = {"cn cn_sharp ra cosine": "CN by the weights' roots and by the weights, RA, and the cosine."}
    about_end: ClassVar = {
        "mean top": "The mean and the largest weight of its links.",
        "common_share": "The share of its weight that goes to the common neighbours.",
        "walk_2 walk_3": "The chance that a walk along heavy links reaches the other end in two steps, and in three.",
    }

    def describer(self, graph: Graph, fitted: Any = None) -> Describe:
        graph = graph.simple()
        plain, roots = _rows(graph.adjacency()), _rows(graph.weighted_adjacency())
        whole = _rows(roots.power(2))
        (step, onward), (plain_step, plain_onward) = ((each, _rows(each.T)) for each in map(_shares, (whole, plain)))
        mean = _ratio(whole.sum(axis=1), graph.degree).astype(np.float32)
        top = _ratio(whole.max(axis=1).toarray().ravel(), graph.degree > 0)

        def from_source(pairs: Pairs) -> Columns:
            source = pairs.ends()[0]
            return [
                mean[source],
                top[source],
                _ratio(row_dots(step, plain, pairs), row_dots(plain_step, plain, pairs)),
                _ratio(row_dots(step, onward, pairs), row_dots(plain_step, plain_onward, pairs)),
                _ratio(
                    entries_of_product(step, step, onward, pairs),
                    entries_of_product(plain_step, plain_step, plain_onward, pairs),
                ),
            ]

        def describe(pairs: Pairs) -> Description:
            common, ends = row_dots(plain, plain, pairs), pairs.ends()
            soft, sharp = (_ratio(row_dots(each, each, pairs), common) for each in (roots, whole))
            resource = _ratio(row_dots(whole, onward, pairs), row_dots(plain, plain_onward, pairs))
            cosine = (soft - (mean[ends[0]] + mean[ends[1]]) / 2) * (common > 0)
            return Description([soft, sharp, resource, cosine], from_source(pairs), from_source(pairs.flipped()))

        return describe


class Activity(RankerBlock):
    """For timed links that repeat. An event fades with its age, the share of the events that came after it."""

    name = "activity"
    version = 1
    about_pair: ClassVar = {
        "cn_short cn_long cn_all": "The common neighbours, by the faded events of both links, and by all their events."
    }
    about_end: ClassVar = {"events_short events_long events_all last_age": "Its events likewise, and the latest's age."}

    def describer(self, graph: Graph, fitted: Any = None) -> Describe:
        events, times, size = graph.extras.events, graph.extras.event_times, graph.num_nodes
        if events is None or times is None:  # a new graph in which no link repeats
            events, times = graph.links.array()[:, :2], np.asarray(graph.link_times)
        age = 1 - np.sort(times).searchsorted(times, side="right") / max(len(times), 1)
        weights = [*(np.exp(-age / memory) for memory in _MEMORIES), np.ones(len(age))]
        totals = [sparse.csr_array((each, tuple(events.T)), (size, size)) for each in weights]
        links, youngest = [_rows((each + each.T).sqrt()) for each in totals], np.ones(size)
        np.minimum.at(youngest, events.ravel(), np.repeat(age, 2))
        facts = np.log([*((each + each.T).sum(axis=1) + 0.02 for each in totals), youngest + 1e-4])

        def describe(pairs: Pairs) -> Description:
            source, target = ([*facts[:, end]] for end in pairs.ends())
            return Description([np.log(row_dots(each, each, pairs) + 1e-3) for each in links], source, target)

        return describe


class Denials(RankerBlock):
    """For known non-links, such as distrust. Their direction is ignored."""

    name = "denials"
    version = 1
    about_pair: ClassVar = {
        "both_deny both_deny_resource": "The known non-links that both ends have, and their resource allocation."
    }
    about_end: ClassVar = {
        "count share": "Its known non-links, and their share of all that is known of it.",
        "share_around share_of_denied": "The mean of that share over its neighbours, and over its known non-links.",
        "neighbours_deny neighbours_deny_share": "Its neighbours that are known not to be linked to the other end.",
    }

    def describer(self, graph: Graph, fitted: Any = None) -> Describe:
        links, denied = (_rows(each.simple().adjacency()) for each in (graph, graph.denied))
        degree, count = links.sum(axis=1), denied.sum(axis=1)
        usual = (count.sum() + 1) / (count.sum() + degree.sum() + 2)
        share, resource = (count + usual) / (count + degree + 1), _rows(denied / np.maximum(count, 1))
        around = [(each @ share + usual) / (each.sum(axis=1) + 1) for each in (links, denied)]
        facts = np.stack([np.log1p(count), np.log(share / (1 - share)), *np.log(around)])

        def from_source(pairs: Pairs, common: np.ndarray) -> Columns:
            against = row_dots(links, denied, pairs)
            return [*facts[:, pairs.ends()[0]], np.log1p(against), (against + usual) / (against + common + 1)]

        def describe(pairs: Pairs) -> Description:
            both, common = row_dots(denied, denied, pairs), row_dots(links, links, pairs)
            whole = [np.log1p(both), np.log(row_dots(denied, resource, pairs) + 0.01)]
            return Description(whole, from_source(pairs, common), from_source(pairs.flipped(), common))

        return describe
