"""How many of the links that `recommend` would list, were the test links missing, are test links."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from link_moe.gate.inputs import GateInputs
from link_moe.gate.ranks import with_ranks
from link_moe.graph import Graph, Pairs
from link_moe.heuristics.blocks import by_size
from link_moe.progress import Progress, portions
from link_moe.serving.lists import ROWS_PER_USER, Listing, best_overall, best_per_node, without_pairs
from link_moe.serving.panel import PAIRS_PER_PASS, Panel
from link_moe.serving.predictor import Predictor, Scores
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.space import PairSpace, among_sorted, keys_that
from link_moe.tasks.split import UNRANKED, Split, held_out_links

ROWS_PER_NODE = 10
USER_METRICS = (f"user_recall@{ROWS_PER_USER}", f"user_ndcg@{ROWS_PER_USER}")
_TIE = 2e-6  # a few roundings of a float32 logit
_LENGTHS = (10, 100, 1000)
_LEAST_SAMPLED_ROWS, _SWAMPING = 30, 50
_MOST_MEASURED = {100_000: 3_000_000, 240_000: 600_000, 650_000: 600_000, 1_000_000: 250_000}  # by the links


class Sample(NamedTuple):
    """Some of the nodes that have lists, every candidate for those lists, and its share of all the candidates."""

    owners: np.ndarray
    keys: np.ndarray
    share: float


class Listed(NamedTuple):
    """All the candidates of a training graph, and what the experts say of a sample. No test link is read for it."""

    keys: np.ndarray
    sample: Sample
    inputs: GateInputs

    @classmethod
    def of(cls, panel: Panel, split: Split, progress: Progress) -> "Listed":
        with progress("proposals", 1):
            keys = listable_keys(split, panel.candidates(split.graph))
        sample = sample_of(split.graph, keys, most_measured(split.graph))
        with progress("candidates", 1):
            return cls(keys, sample, panel.inputs(split.graph.pairs_of(sample.keys)))


def measure_lists(listed: Listed, predictor: Predictor, split: Split, tested: np.ndarray) -> dict[str, Any]:
    """`metrics` by model, and the `counts` behind them. `tested` holds the mixture's scores of the test links."""
    graph, (keys, sample, inputs), mixed = split.graph, listed, [np.empty(0)]
    for start in portions(range(0, len(inputs), PAIRS_PER_PASS)):
        some = inputs.take(slice(start, start + PAIRS_PER_PASS))
        some = with_ranks(graph, some, predictor.thresholds[graph.digest]) if predictor.gate.reads_ranks else some
        mixed.append(predictor.combine(graph, some).score)
    scores = Scores(np.concatenate(mixed), inputs.logits.numpy(), np.empty(0), inputs.heuristics.numpy())
    counts: dict[str, Any] = {
        "candidates": len(keys),
        "possible": PairSpace(split.seen).count(),
        "coverage": coverage(split, keys),
    }
    num_tested = len(held_out_links(split.sets, "test"))
    last = np.sort(scores.score)[-math.ceil(num_tested * sample.share) :].min(initial=np.inf)
    found = among_sorted(graph.keys(split.sets["test"].part(Role.POSITIVE)), keys)[tested >= last]
    counts["top_coverage"] = float(found.mean()) if len(found) else None
    if UNRANKED["test"] in split.sets:
        counts["longest"] = num_tested + split.num_missed("test")
    if sample.share < 1:
        counts |= {"sampled_nodes": len(sample.owners), "sampled_candidates": len(sample.keys)}
    return {"metrics": list_metrics(split, sample, predictor.by_model(scores)), "counts": counts}


def is_listable(split: Split) -> bool:
    """A list holds new links of the training graph, so it cannot be measured on repeats or on another graph."""
    test = split.sets.get("test")
    return test is not None and test.graph is split.graph and not test.graph.contains(test.part(Role.POSITIVE)).any()


def precision_terms(
    listed: Listed, test: RankingSet, tested: np.ndarray, candidates: np.ndarray, rows: int | None
) -> np.ndarray | None:
    """A term for each test link, whose mean is the precision of the best `rows`. A tie counts by its chance.

    None where only a sample was scored: the score at which the list ends would be a guess.
    """
    links = test.rows(Role.POSITIVE)
    total, scores = len(links) + test.missed, tested[links]
    if listed.sample.share < 1 or not (length := min(rows or total, len(candidates))):
        return None
    last = np.partition(candidates, -length)[-length]
    # A link's cached score and its score as a candidate may differ by rounding.
    (above, tied), (is_above, is_tied) = (
        (each > last + _TIE, abs(each - last) <= _TIE) for each in (candidates, scores)
    )
    chance = is_above + is_tied * (length - above.sum()) / tied.sum()
    is_candidate = among_sorted(test.graph.keys(test.pairs)[links], listed.keys)
    return np.pad(chance * is_candidate * total / (rows or total), (0, test.missed))


def most_measured(graph: Graph) -> int:
    """Candidates. Each costs more in a larger graph, so their number falls until it has a million links."""
    return round(by_size(graph.num_links, _MOST_MEASURED))


def listable_keys(split: Split, keys: np.ndarray) -> np.ndarray:
    """The training graph's candidates that could be test links. Validation links and known non-links are not."""
    graph, arrived = split.graph, PairSpace(split.graph).arrived
    keys = without_pairs(graph, keys, split.seen_non_links)
    return keys[keys_that(graph, keys, lambda pairs: ~split.seen.contains(pairs) & arrived(pairs))]


def sample_of(graph: Graph, keys: np.ndarray, most: int | None) -> Sample:
    """All of `keys`, or about `most`. They are the pairs of nodes that are drawn at random.

    A hub may be a candidate of most nodes, and would swamp the sample. Its pairs come only through their other ends.
    """
    owners = PairSpace(graph).owners
    if most is None or len(keys) <= most:
        return Sample(owners, keys, 1.0)
    count = math.ceil(len(owners) * most / len(keys) / PairSpace(graph).lists_per_pair)
    owners = np.sort(np.random.default_rng(0).choice(owners, count, replace=False))
    chosen = keys[keys_that(graph, keys, lambda pairs: _on_lists(graph, pairs, owners).max(axis=0))]
    sizes = np.bincount(PairSpace(graph).listing_ends(graph.pairs_of(chosen)).ravel(), minlength=graph.num_nodes)
    owners = owners[sizes[owners] <= max(_SWAMPING * np.median(sizes[owners]), most / 10)]
    chosen = chosen[_on_lists(graph, graph.pairs_of(chosen), owners).max(axis=0)]
    return Sample(owners, chosen, len(chosen) / len(keys))


def list_metrics(split: Split, sample: Sample, scores: Mapping[str, np.ndarray]) -> dict[str, dict[str, float]]:
    """For each model, precision and recall of its best K candidates, and of each node's best 10.

    The longest list has as many rows as there are test links. The best K of all candidates are estimated by the best
    K times `sample.share` of the sample, and a short list that would rest on a handful of rows gets no metric.
    """
    graph, links, (owners, keys, share) = split.graph, held_out_links(split.sets, "test"), sample
    order = np.random.default_rng(0).permutation(len(keys))  # so that ties fall at random, not by the nodes' ids
    pairs, is_link = graph.pairs_of(keys[order]), np.isin(keys, graph.keys(links))[order]
    total, least = len(links) + split.num_missed("test"), 1 if share == 1 else _LEAST_SAMPLED_ROWS
    lengths = [*(length for length in _LENGTHS if least / share <= length < total), total]
    wanted, metrics = max(_on_lists(graph, links, owners).sum(), 1) * total / len(links), {}
    for model, values in scores.items():
        right, found = is_link[best_overall(values[order], total).places], {}
        for length in lengths:
            rows = math.ceil(length * share)
            found[f"precision@{length}"] = right[:rows].sum() / rows
            found[f"recall@{length}"] = right[:rows].sum() * (length / rows) / total
        lists = best_per_node(graph, pairs, values[order], owners, ROWS_PER_USER)
        right = is_link[lists.places[lists.rank <= ROWS_PER_NODE]]
        if PairSpace(graph).has_users:
            found |= _user_metrics(lists, is_link[lists.places], links, owners, graph)
        found[f"node_precision@{ROWS_PER_NODE}"] = right.sum() / max(len(right), 1)
        found[f"node_recall@{ROWS_PER_NODE}"] = right.sum() / wanted
        metrics[model] = {name: float(value) for name, value in found.items()}
    return metrics


def _user_metrics(lists: Listing, right: np.ndarray, links: Pairs, users: np.ndarray, graph: Graph) -> dict[str, float]:
    """Recall and NDCG, each as a mean over the users who have a test link."""
    assert lists.owner is not None
    wanted = np.bincount(np.concatenate(links.ends()), minlength=graph.num_nodes)
    if not len(users := users[wanted[users] > 0]):
        return {}
    worth = 1 / np.log2(np.arange(2, ROWS_PER_USER + 2))
    hits, gain = (np.bincount(lists.owner, each, len(wanted))[users] for each in (right, right * worth[lists.rank - 1]))
    ideal = worth.cumsum()[wanted[users].clip(max=ROWS_PER_USER) - 1]
    return dict(zip(USER_METRICS, ((hits / wanted[users]).mean(), (gain / ideal).mean()), strict=True))


def coverage(split: Split, keys: np.ndarray) -> float:
    """The share of the test links that are among the sorted `keys`. No list can hold the others."""
    test = split.sets["test"]
    found = among_sorted(split.graph.keys(test.part(Role.POSITIVE)), keys)
    return float(found.sum() / (len(found) + test.missed))


def _on_lists(graph: Graph, pairs: Pairs, owners: np.ndarray) -> np.ndarray:
    """Booleans [1 or 2, P]: for each end on whose list a pair may stand, whether it is one of `owners`."""
    return np.isin(PairSpace(graph).listing_ends(pairs), owners, kind="table")
