"""A graph cut into training links and held-out sets."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from link_moe.digests import derived_seed, digest
from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.tasks.dataset import PLAIN, ReadOptions
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.space import PairSpace

OGB_NEGATIVES = "ogb (published)"


@dataclass(frozen=True)
class Official:
    """The facts are those of `linkproppred/master.csv` in the ogb package, and of OGB's leaderboard rules.

    Attributes:
        split: the name of its folder under `split/`.
        arrays: what `train.pt` holds.
        metric: its name in `metrics.json`.
        uses_validation: whether validation links may train a model, and join the graph at test time.
        external_features: whether the user's features took the place of the dataset's.
    """

    name: str
    split: str
    arrays: tuple[str, ...]
    metric: str
    uses_validation: bool = False
    external_features: bool = False


OGB = (
    Official("ogbl-ddi", "target", ("edge",), "hits@20"),
    Official("ogbl-collab", "time", ("edge", "weight", "year"), "hits@50", uses_validation=True),
    Official("ogbl-ppa", "throughput", ("edge",), "hits@100"),
    Official("ogbl-citation2", "time", ("source_node", "target_node"), "mrr"),
)


_LEAST_POOL, _MOST_POOL = 20_000, 200_000
_LEAST_NON_LINKS = 4

# Sets that no model scores, and that only keep pairs off the lists.
LEFT_OUT = "left_out"  # links that are in no part
NON_LINKS = "non_links"  # pairs that the data say are no links
UNRANKED = {"valid": "valid_unranked", "test": "test_unranked"}  # held-out triples beyond those that figures sample
UNSCORED = (LEFT_OUT, NON_LINKS, *UNRANKED.values())


@dataclass(frozen=True)
class HeldOut:
    """What a reader found for validation or for testing. The attributes are those of `RankingSet`."""

    positives: Pairs
    negatives: Pairs
    pool: Pairs | None = None
    own_negatives: int = 0
    missed: int = 0
    graph: Graph | None = None  # for test pairs that are not scored on the training graph


@dataclass(frozen=True, eq=False)
class Split:
    """Everything that a run learns from and is measured on.

    Attributes:
        name: what to call the data in reports.
        graph: the training links alone.
        sets: `valid`, and `test` and those of `UNSCORED` if there are any. A run adds
            `gate`, the negatives that the gate trains against.
        serving_graph: what `score` uses: `graph`, all the links of a plain edge list, or the test set's own graph.
        official: the OGB dataset that this is, if any.
        repeat_floor: where a link can happen again, the log-odds of a link given only that it was one before.
        reading, feature_encoder: how the links were read and the features encoded, to do the same to a new graph.
    """

    name: str
    nodes: NodeIds
    graph: Graph
    sets: dict[str, RankingSet]
    serving_graph: Graph
    negatives: str = "random"  # or "heart (published)", "heart (generated)", "ogb (published)", "filtered"
    official: Official | None = None
    repeat_floor: float | None = None
    reading: ReadOptions = PLAIN
    feature_encoder: dict[str, Any] | None = None

    @cached_property
    def training_digest(self) -> str:
        """Of all that training reads, which leaves out the test pairs."""
        return digest(self.nodes.digest, self.sets["valid"].digest)

    @cached_property
    def seen(self) -> Graph:
        """The pairs that sampled negatives avoid. Sparing the test links too would label them on a dense graph."""
        return _seen(self.graph, held_out_links(self.sets, "valid"))

    @property
    def hides_reverse_links(self) -> bool:
        """Whether each link was kept with its reverse, so that the split cannot show a missing way back."""
        return _hides_reverse_links(self.graph, self.sets["valid"].part(Role.POSITIVE))

    @property
    def is_tested_on_new_nodes(self) -> bool:
        return any(each.has_new_nodes for each in self.sets.values())

    @cached_property
    def known(self) -> Graph:
        return with_held_out(self.serving_graph, self.sets.values())

    @property
    def non_links(self) -> Pairs:
        return known_non_links(self.sets)

    @property
    def scored_sets(self) -> dict[str, RankingSet]:
        return {name: each for name, each in self.sets.items() if name not in UNSCORED}

    def knowing(self, name: str, pairs: Pairs | None) -> "Split":
        """With these pairs, if there are any, as one of the `UNSCORED` sets."""
        if pairs is None or not len(pairs):
            return self
        role = Role.NEGATIVE if name == NON_LINKS else Role.POSITIVE
        return replace(self, sets=self.sets | {name: RankingSet.of(name, self.graph, {role: pairs})})

    @property
    def sizes(self) -> str:
        """In words, and of whole parts, also where the figures come from a sample."""
        counts = [f"{self.graph.num_links:,} training"]
        for part, word in (("valid", "validation"), ("test", "test")):
            if part in self.sets:
                counts.append(f"{len(held_out_links(self.sets, part)) + self.num_missed(part):,} {word}")
        non_links = f", and {counted(len(self.non_links), 'known non-link')}" if len(self.non_links) else ""
        return f"{', '.join(counts)} links{non_links}"

    def num_missed(self, part: str) -> int:
        return sum(self.sets[name].missed for name in (part, UNRANKED[part]) if name in self.sets)


def held_out_links(sets: Mapping[str, RankingSet], part: str) -> Pairs:
    """All those of `valid` or `test`, also where its figures come from a sample."""
    return Pairs.concat(*(sets[name].part(Role.POSITIVE) for name in (part, UNRANKED[part]) if name in sets))


def known_non_links(sets: Mapping[str, RankingSet]) -> Pairs:
    return sets[NON_LINKS].pairs if NON_LINKS in sets else sets["valid"].pairs[:0]


def with_held_out(graph: Graph, sets: Iterable[RankingSet]) -> Graph:
    """The graph and the links of these sets, or the graph itself if it has them."""
    links = Pairs.concat(*(each.part(Role.POSITIVE) for each in sets if not each.has_new_nodes))
    return graph if graph.contains(links).all() else graph.plus(links)


def assemble(name: str, nodes: NodeIds, graph: Graph, valid: HeldOut, test: HeldOut | None, seed: int) -> Split:
    """Add the sampled sets to what a reader found."""
    if graph.num_links < 2 or len(valid.positives) < 2:
        raise LinkMoeError(
            f"{name}: found {counted(graph.num_links, 'training link')} and "
            f"{counted(len(valid.positives), 'validation link')}; at least 2 of each are needed"
        )
    seen = _seen(graph, valid.positives)
    available = PairSpace(seen).count()
    require_non_links(name, available)
    rng = np.random.default_rng(derived_seed(seed, "validation pool"))
    pool = PairSpace(seen).sample(min(_pool_size(valid, 20), available // 2), rng, distinct=True)
    sets = {"valid": _pair_set("valid", graph, replace(valid, pool=pool), available)}
    if test is not None:
        known = (test.graph or seen).plus(test.positives)
        require_non_links(name, PairSpace(known).count())
        if test.pool is None:
            rng = np.random.default_rng(derived_seed(seed, "test pool"))
            test = replace(test, pool=PairSpace(known).sample(_pool_size(test, 100), rng, distinct=True))
        sets["test"] = _pair_set("test", test.graph or graph, test, PairSpace(known).count())
    return Split(name, nodes, graph, sets, graph)


def _seen(graph: Graph, valid: Pairs) -> Graph:
    seen = graph.plus(valid)
    return seen.plus(graph.links.flipped()) if _hides_reverse_links(graph, valid) else seen


def _hides_reverse_links(graph: Graph, valid: Pairs) -> bool:
    if not graph.directed or graph.num_relations or graph.link_times is not None:
        return False
    in_training, held_out = (graph.contains(links.flipped()).any() for links in (graph.links, valid))
    return bool(in_training and not held_out)


def require_non_links(name: str, available: int) -> None:
    if available < _LEAST_NON_LINKS:
        found = counted(available, "missing link") if available else "no missing link"
        raise LinkMoeError(f"{name}: the graph has {found}; at least {_LEAST_NON_LINKS} are needed")


def _pool_size(held_out: HeldOut, per_negative: int) -> int:
    return int(np.clip(per_negative * (held_out.own_negatives or len(held_out.negatives)), _LEAST_POOL, _MOST_POOL))


def _pair_set(name: str, graph: Graph, held_out: HeldOut, non_links: int) -> RankingSet:
    assert held_out.pool is not None
    parts = {Role.POSITIVE: held_out.positives, Role.NEGATIVE: held_out.negatives, Role.POOL: held_out.pool}
    ranking_set = RankingSet.of(name, graph, parts, non_links)
    return replace(ranking_set, own_negatives=held_out.own_negatives, missed=held_out.missed)


@dataclass(frozen=True)
class Parts:
    """The attributes are those of `Split`."""

    name: str
    nodes: NodeIds
    graph: Graph
    valid: HeldOut
    test: HeldOut | None
    serving_graph: Graph
    negatives: str = "random"
    left_out: Pairs | None = None  # known links that are in no part
    official: Official | None = None
    repeat_floor: float | None = None
    non_links: Pairs | None = None
    feature_encoder: dict[str, Any] | None = None

    def assembled(self, seed: int) -> Split:
        split = assemble(self.name, self.nodes, self.graph, self.valid, self.test, seed)
        passed_on = ("serving_graph", "negatives", "official", "repeat_floor", "feature_encoder")
        split = replace(split, **{name: getattr(self, name) for name in passed_on})
        return split.knowing(LEFT_OUT, self.left_out).knowing(NON_LINKS, self.non_links)
