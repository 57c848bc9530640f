"""A task, and the split that it makes of a graph: training links and held-out sets."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch

from link_moe.digests import derived_seed, digest
from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.tasks.dataset import PLAIN, ReadOptions, knowing_non_links
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.space import PairSpace

log = logging.getLogger(__name__)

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


log = logging.getLogger(__name__)

_LEAST_LINKS, _LEAST_HELD_OUT, _LEAST_NON_LINKS = 20, 2, 4
_VALID_PERCENT, _TEST_PERCENT = 5, 10
_LEAST_HELD_BACK, _MOST_HELD_BACK, _LARGEST_HELD_BACK_SHARE = 4, 100_000, 0.25

# Sets that no model scores, and that only keep pairs off the lists.
LEFT_OUT = "left_out"  # links that are in no part
NON_LINKS = "non_links"  # pairs that the data say are no links
UNRANKED = {"valid": "valid_unranked", "test": "test_unranked"}  # held-out links beyond those that figures sample
DENIED = {"valid": "valid_non_links", "test": "test_non_links"}  # the held-out ones among those, which are scored
UNSCORED = (LEFT_OUT, NON_LINKS, *UNRANKED.values())


@dataclass(frozen=True)
class HeldOut:
    """What a reader found for validation or for testing. The attributes are those of `RankingSet`."""

    positives: Pairs
    negatives: Pairs | None = None  # the task finds those of triples
    pool: Pairs | None = None
    own_negatives: int = 0
    missed: int = 0
    graph: Graph | None = None  # for test pairs that are not scored on the training graph


@dataclass(frozen=True)
class Parts:
    """The links of a split as a reader found them or a task cut them. The attributes are those of `Split`."""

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
    attribute_levels: list[list[str]] | None = None


@dataclass(frozen=True, eq=False)
class ServedGraph:
    """A graph to score on, and what else is known of its pairs. Neither `known` links nor `non_links` are listed."""

    nodes: NodeIds
    graph: Graph
    known: Graph  # with the held-out links, if they are a run's own
    non_links: Pairs
    held_out: dict[str, Pairs]
    is_new: bool = False  # whether its nodes are others than the models saw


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
        reading, feature_encoder, attribute_levels: how the data were read and encoded, to read a new graph alike.
    """

    name: str
    task: "Task"
    nodes: NodeIds
    graph: Graph
    sets: dict[str, RankingSet]
    serving_graph: Graph
    negatives: str = "random"  # or "heart (published)", "heart (generated)", "ogb (published)", "filtered"
    official: Official | None = None
    repeat_floor: float | None = None
    reading: ReadOptions = PLAIN
    feature_encoder: dict[str, Any] | None = None
    attribute_levels: list[list[str]] | None = None

    @cached_property
    def training_digest(self) -> str:
        """Of all that training reads, which leaves out the test pairs."""
        more = [self.graph.digest] * (self.sets["valid"].graph is not self.graph)
        more += [self.sets[name].digest for name in [DENIED["valid"]] if name in self.sets]
        return digest(self.nodes.digest, self.sets["valid"].digest, *more)

    @cached_property
    def seen(self) -> Graph:
        """The pairs that sampled negatives avoid. Sparing the test links too would label them on a dense graph."""
        return seen_in_training(self.graph, held_out_links(self.sets, "valid"))

    @property
    def hides_reverse_links(self) -> bool:
        """Whether each link was kept with its reverse, so that the split cannot show a missing reverse link."""
        valid = self.sets["valid"]
        return valid.graph is self.graph and _hides_reverse_links(self.graph, valid.part(Role.POSITIVE))

    @property
    def is_tested_on_new_nodes(self) -> bool:
        return any(each.has_new_nodes for each in self.sets.values())

    @cached_property
    def served(self) -> ServedGraph:
        sets, graph = {name: each for name, each in self.sets.items() if not each.has_new_nodes}, self.serving_graph
        links = Pairs.concat(graph.links[:0], *(each.part(Role.POSITIVE) for each in sets.values()))
        known = graph if graph.contains(links).all() else graph.plus(links)
        held_out = {part: held_out_links(sets, part) for part in UNRANKED if part in sets}
        return ServedGraph(self.nodes, graph, known, self.non_links, held_out)

    @property
    def non_links(self) -> Pairs:
        return self.sets[NON_LINKS].pairs if NON_LINKS in self.sets else self.sets["valid"].pairs[:0]

    @property
    def seen_non_links(self) -> Pairs:
        """Without those that are held out for testing, which training must not know."""
        if DENIED["test"] not in self.sets:
            return self.non_links
        keys = self.graph.keys
        return self.non_links[~np.isin(keys(self.non_links), keys(self.sets[DENIED["test"]].pairs))]

    @property
    def scored_sets(self) -> dict[str, RankingSet]:
        return {name: each for name, each in self.sets.items() if name not in UNSCORED}

    def knowing(self, name: str, pairs: Pairs | None) -> "Split":
        """With these pairs, if there are any, as one of the `UNSCORED` sets."""
        if pairs is None or not len(pairs):
            return self
        role, pairs = Role.NEGATIVE if name in (NON_LINKS, *DENIED.values()) else Role.POSITIVE, pairs.at(None)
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


class Task(ABC):
    """What is predicted, and how that is split, measured and explained. It is chosen once, and a run stores its name.

    Direction, sides and time are values of the graph, which `space` reads. They make no other task.

    Attributes:
        heuristics: the pair features that the gate reads.
        default_experts: those of the preset `fast`, in the order of their claim to a run's time.
        optional_experts: costly ones, which that preset trains only where validation speaks for them.
        link_noun, pair_noun: for messages.
        candidates: how those of a list are found, in words.
        is_plain: whether it holds out links of the one graph, as split folders and `--gate-links train` need.
    """

    name: ClassVar[str]
    space: ClassVar[type[PairSpace]] = PairSpace
    heuristics: ClassVar[type[LinkHeuristics]]
    default_experts: ClassVar[tuple[str, ...]]
    optional_experts: ClassVar[tuple[str, ...]] = ()
    link_noun: ClassVar[str]
    pair_noun: ClassVar[str]
    candidates: ClassVar[str]
    is_plain: ClassVar[bool] = True

    def experts_for(self, graph: Graph) -> tuple[str, ...]:
        """Those of the preset `fast`."""
        return (*self.default_experts, *self.optional_experts)

    def optional_for(self, graph: Graph) -> tuple[str, ...]:
        return self.optional_experts

    def sizes(self, split: Split) -> str:
        return split.sizes

    def ranked(self, links: int, entities: int) -> str:
        """What a set with complete ranking groups holds, in words."""
        return f"{links:,} triples, each against {entities:,} tails and heads, filtered"

    def more_metrics(self, held_out: RankingSet, scores: np.ndarray) -> dict[str, float]:
        """Beside those that every task has."""
        return {}

    def cut(self, name: str, nodes: NodeIds, whole: Graph, seed: int) -> Parts:
        """Hold out 5% and 10% of the links, and serve on them all."""
        if whole.num_links < _LEAST_LINKS:
            found = counted(whole.num_links, self.link_noun)
            raise LinkMoeError(f"{name}: found {found}; at least {_LEAST_LINKS} are needed")
        sizes = [max(whole.num_links * percent // 100, _LEAST_HELD_OUT) for percent in (_VALID_PERCENT, _TEST_PERCENT)]
        return self._cut(name, nodes, whole, sizes, np.random.default_rng(derived_seed(seed, "split")))

    def split(self, parts: Parts, seed: int) -> Split:
        """With the sampled sets that the parts lack."""
        sizes = {"training": parts.graph.num_links, "validation": len(parts.valid.positives)}
        if min(sizes.values()) < _LEAST_HELD_OUT:
            found = " and ".join(counted(size, f"{part} {self.link_noun}") for part, size in sizes.items())
            raise LinkMoeError(f"{parts.name}: found {found}; at least {_LEAST_HELD_OUT} of each are needed")
        parts, denied = _with_non_links_cut(parts, seed)
        passed_on = ("name", "nodes", "graph", "serving_graph", "negatives", "official", "repeat_floor")
        facts = {name: getattr(parts, name) for name in (*passed_on, "feature_encoder", "attribute_levels")}
        split = Split(task=self, sets=self._ranking_sets(parts, seed), **facts)
        for name, pairs in {LEFT_OUT: parts.left_out, NON_LINKS: parts.non_links, **denied}.items():
            split = split.knowing(name, pairs)
        return split

    def held_back(self, split: Split, seed: int) -> Split:
        """A split of the training graph alone, so that the gate needs no validation link.

        Its `valid` links are held back. The experts train on it, so those are in none of their graphs or labels.
        """
        if not self.is_plain:
            raise LinkMoeError(f"{split.name}: --gate-links train does not apply to {self.name}")
        rng, whole = np.random.default_rng(derived_seed(seed, "held-back links")), split.graph
        links = whole.links[torch.from_numpy(np.sort(_to_hold_back(whole, rng)))]
        rest = before(whole, links)
        links = links[torch.from_numpy(self.space(rest).arrived(links))]
        if min(len(links), rest.num_links) < _LEAST_HELD_OUT:
            raise LinkMoeError(f"{split.name}: too few training links can be held back; use --gate-links valid")
        return self.split(Parts(split.name, split.nodes, rest, self._held_out(rest, links, rng), None, whole), seed)

    @abstractmethod
    def describe(self, graph: Graph) -> str:
        """What it has besides nodes and links: `480 features`."""

    @abstractmethod
    def evidence(self, graph: Graph, nodes: NodeIds, pairs: Pairs) -> dict[str, Any]:
        """What a person can check about each pair, as columns of a table."""

    @abstractmethod
    def relations(self, nodes: NodeIds, name: str | None) -> range:
        """Those that a list is for: all, or the one with this name."""

    @abstractmethod
    def _cut(self, name: str, nodes: NodeIds, whole: Graph, sizes: list[int], rng: np.random.Generator) -> Parts: ...

    @abstractmethod
    def _ranking_sets(self, parts: Parts, seed: int) -> dict[str, RankingSet]: ...

    def _held_out(self, graph: Graph, links: Pairs, rng: np.random.Generator) -> HeldOut:
        return HeldOut(links)


def before(whole: Graph, held_out: Pairs) -> Graph:
    """Without these links and, in a timed graph, without the events and non-links after its last other link."""
    rest = whole.without(held_out)
    if rest.link_times is None or not rest.num_links:
        return rest
    events = (rest := rest.until(rest.link_times.max())).extras.events
    has_repeats = events is not None and len(events) > rest.num_links  # a later repeat must not change the models
    return rest if has_repeats else rest.having(events=None, event_times=None, event_weights=None)


def _with_non_links_cut(parts: Parts, seed: int) -> tuple[Parts, dict[str, Pairs]]:
    """They are split as links are: by the same shares, or at the same times."""
    known = knowing_non_links(parts.graph, parts.non_links)
    if known is parts.graph or known.extras.denied is None:
        if parts.non_links and parts.graph.shape.timed and not (parts.graph.num_relations or parts.graph.shape.repeats):
            log.info("%s: known non-links without times stay off the lists, but do not train", parts.name)
        return parts, {}
    denied, times = known.extras.denied, known.extras.denied_times
    if times is None or known.link_times is None:
        turn = np.random.default_rng(derived_seed(seed, "non-links")).permutation(len(denied)) * 100 / len(denied)
        part = np.digitize(turn, [100 - _VALID_PERCENT - _TEST_PERCENT, 100 - _TEST_PERCENT])
    else:
        whole, trained_until = parts.serving_graph, known.link_times.max()
        is_valid = np.isin(whole.keys(whole.links), whole.keys(parts.valid.positives))
        part = np.digitize(
            times, [trained_until, np.asarray(whole.link_times).max(where=is_valid, initial=trained_until)], right=True
        )
    graph = known.having(
        **{name: getattr(known.extras.keeping("denied", part == 0), name) for name in ("denied", "denied_times")}
    )
    serving = graph if parts.serving_graph is parts.graph else knowing_non_links(parts.serving_graph, parts.non_links)
    held_out = {name: Pairs.from_array(denied[part == each]) for each, name in enumerate(DENIED.values(), 1)}
    return replace(parts, graph=graph, serving_graph=serving), held_out


def _to_hold_back(graph: Graph, rng: np.random.Generator) -> np.ndarray:
    """Rows of `graph.links`: at random, or in a timed graph the latest."""
    count = min(max(graph.num_links * _VALID_PERCENT // 100, _LEAST_HELD_BACK), _MOST_HELD_BACK)
    order, times = rng.permutation(graph.num_links), graph.link_times
    if times is None:
        return order[:count]
    latest = order[np.argsort(-times[order], kind="stable")[:count]]
    # Links of one moment, such as the co-authors of a paper, give each other away. So they go together if they can.
    together = np.flatnonzero(times >= times[latest[-1]])
    return together if len(together) <= _LARGEST_HELD_BACK_SHARE * graph.num_links else latest


def in_one_cell(names: Iterable[str]) -> str:
    """For one cell of a table. A name that holds a semicolon or a quote is quoted as in CSV."""
    return "; ".join('"' + name.replace('"', '""') + '"' if ";" in name or '"' in name else name for name in names)


def held_out_links(sets: Mapping[str, RankingSet], part: str) -> Pairs:
    """All those of `valid` or `test`, also where its figures come from a sample."""
    return Pairs.concat(*(sets[name].part(Role.POSITIVE) for name in (part, UNRANKED[part]) if name in sets))


def seen_in_training(graph: Graph, valid: Pairs) -> Graph:
    seen = graph.plus(valid)
    return seen.plus(graph.links.flipped()) if _hides_reverse_links(graph, valid) else seen


def _hides_reverse_links(graph: Graph, valid: Pairs) -> bool:
    if not graph.directed or graph.num_relations or graph.link_times is not None:
        return False
    in_training, held_out = (graph.contains(links.flipped()).any() for links in (graph.links, valid))
    return bool(in_training and not held_out)


def require_non_links(name: str, known: Graph) -> int:
    """Returns how many there are."""
    if (available := PairSpace(known).count()) < _LEAST_NON_LINKS:
        found = counted(available, "missing link") if available else "no missing link"
        raise LinkMoeError(f"{name}: the graph has {found}; at least {_LEAST_NON_LINKS} are needed")
    return available
