"""What a link-prediction task depends on, found by retraining a quick model on perturbed copies of its graph."""

import operator
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from link_moe.analysis.perturbations import FEATURES, ORIGINAL, PERTURBATIONS, rebuilt
from link_moe.digests import derived_seed, digest, source_digest
from link_moe.errors import LinkMoeError, naming_arguments
from link_moe.files import read_json, write_json
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.heuristics.similarity import column_weights, smoothed, topic_basis, weighted
from link_moe.io.sources import load_split
from link_moe.kernels.rows import row_dots, unit_rows
from link_moe.nn.layers import Dropout, EndProduct, Standardise, mlp
from link_moe.progress import Progress, logged_progress
from link_moe.run.storage import kept
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.links import LinkTask
from link_moe.tasks.metrics import AUROC
from link_moe.tasks.ranking import Role
from link_moe.tasks.space import PairSpace
from link_moe.tasks.split import Split
from link_moe.training.batches import link_folds

_HEURISTICS = LinkHeuristics(katz_steps=4, ppr_tolerance=1e-3)
_WIDTH, _DROPOUT, _LEARNING_RATE, _WEIGHT_DECAY = 16, 0.5, 0.02, 0.1
_MOST_EPOCHS, _PATIENCE = 40, 8
_FOLDS, _LINKS_PER_FOLD, _MOST_HELD_OUT, _MOST_COLUMNS = 5, 1500, 4000, 128
_LEAST_AUROC = 0.01  # keeps the logarithm finite
_CODE = ("analysis/fingerprints.py", "analysis/perturbations.py")


@dataclass(frozen=True)
class Examples:
    """Labelled pairs, with all that the probe reads of their graph. `pairs` index the rows of `nodes`."""

    nodes: Tensor  # [n, 2F]
    pairs: Pairs
    pair_features: Tensor  # [P, C]
    is_link: Tensor  # [P]

    @classmethod
    def of(cls, graph: Graph, links: Pairs, non_links: Pairs) -> "Examples":
        pairs = Pairs.concat(links, non_links)
        x = graph.x.numpy() if graph.num_features else np.ones((graph.num_nodes, 1), np.float32)
        x = x - x.mean(axis=0)
        x /= np.sqrt(np.square(x).sum(axis=1).mean()) or 1
        around = np.asarray(smoothed(graph.simple(), x, 2))
        own, spread = unit_rows(x), unit_rows(around)
        across = row_dots(own, spread, pairs) + row_dots(spread, own, pairs)
        distance = np.log(np.square(x[pairs.source.numpy()] - x[pairs.target.numpy()]).sum(axis=1) + 1e-2)
        columns = [row_dots(own, own, pairs), row_dots(spread, spread, pairs), across, distance]
        pair_features = np.column_stack([_HEURISTICS.prepare(graph)(pairs), *columns])
        used, rows = np.unique(pairs.array(), return_inverse=True)
        return cls(
            torch.tensor(np.hstack([x[used], around[used]])).float(),
            Pairs.from_array(rows.reshape(-1, 2)),
            torch.tensor(pair_features).float(),
            torch.arange(len(pairs)) < len(links),
        )


class Probe(nn.Module):
    """Reads structure through the heuristics, and features through their similarity and a learned product.

        H = [X, S²X] W,   logit(u, v) = MLP([heuristics(u, v), similarities(u, v), h_u * h_v])

    No weight belongs to a node, since such weights would keep what a perturbation takes away.
    """

    def __init__(self, shape: GraphShape, examples: list[Examples]) -> None:
        super().__init__()
        self.standardise = Standardise(examples[0].pair_features.shape[1])
        self.standardise.fit(*(each.pair_features for each in examples))
        self.encode = nn.Sequential(Dropout(_DROPOUT), nn.Linear(examples[0].nodes.shape[1], _WIDTH))
        self.product = EndProduct(shape, _WIDTH)
        self.head = mlp([examples[0].pair_features.shape[1] + _WIDTH, 2 * _WIDTH, 1])

    def forward(self, examples: Examples) -> Tensor:
        product = self.product(self.encode(examples.nodes), examples.pairs)
        return self.head(torch.cat([self.standardise(examples.pair_features), product], dim=1)).squeeze(1)

    @torch.no_grad()
    def auroc(self, examples: Examples) -> float:
        # Some CPUs round a product's last rows differently. Rounding away the extra bits keeps equal pairs tied.
        precise = replace(examples, nodes=examples.nodes.double(), pair_features=examples.pair_features.double())
        logits = deepcopy(self).double().eval()(precise).float().double()
        return float(AUROC().of(logits[examples.is_link], logits[~examples.is_link]))


def trained_probe(shape: GraphShape, folds: list[Examples], valid: Examples, seed: int) -> Probe:
    """With the weights of the epoch of the best validation AUROC."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        probe = Probe(shape, folds)
        optimiser = torch.optim.AdamW(probe.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
        best, best_epoch, weights = -1.0, 0, {}
        for epoch in range(_MOST_EPOCHS):
            probe.train()
            for fold in folds:
                optimiser.zero_grad()
                binary_cross_entropy_with_logits(probe(fold), fold.is_link.float()).backward()
                optimiser.step()
            if (auroc := probe.auroc(valid)) > best:
                best, best_epoch = auroc, epoch
                weights = {name: tensor.clone() for name, tensor in probe.state_dict().items()}
            elif epoch - best_epoch >= _PATIENCE:
                break
    probe.load_state_dict(weights)
    return probe


class Trial:
    """One split, on which every perturbation meets the same pairs."""

    def __init__(self, split: Split, seed: int) -> None:
        self.split, self.seed = split, seed

    def measure(self, perturbation: str) -> dict[str, float]:
        """The `auroc` on the test pairs, and how many held-out pairs a new link `landed` on."""

        def perturbed(graph: Graph) -> Graph:
            return PERTURBATIONS[perturbation].apply(graph, self._graph, self._rng(perturbation))

        # Hidden first, then perturbed: else a filter, a degree or a fragment would give a training link away.
        folds = [Examples.of(perturbed(rest), links, non_links) for rest, links, non_links in self._folds]
        graph = perturbed(self._graph)
        valid, test = (Examples.of(graph, *pairs) for pairs in self._held_out)
        probe = trained_probe(graph.shape, folds, valid, derived_seed(self.seed, "probe"))
        held_out = Pairs.concat(*(part for pairs in self._held_out for part in pairs))
        landed = graph.contains(held_out) & ~self._graph.contains(held_out)
        return {"auroc": probe.auroc(test), "landed": len(set(graph.keys(held_out)[landed]))}

    @cached_property
    def _graph(self) -> Graph:
        graph = self.split.graph
        return rebuilt(graph, graph.links.array(), _condensed(graph))

    @cached_property
    def _folds(self) -> list[tuple[Graph, Pairs, Pairs]]:
        """The graph less a fold, that fold's links, and as many non-links."""
        rng, folds = self._rng("folds"), []
        for hidden in link_folds(self._graph, _FOLDS, rng):
            links = _at_most(_LINKS_PER_FOLD, hidden, rng)
            folds.append((self._graph.without(hidden), links, PairSpace(self.split.seen).sample(len(links), rng)))
        return folds

    @cached_property
    def _held_out(self) -> list[list[Pairs]]:
        """The links and the random non-links of validation, and then of the test."""
        return [
            [
                _at_most(_MOST_HELD_OUT, self.split.sets[name].part(role), self._rng(name))
                for role in (Role.POSITIVE, Role.POOL)
            ]
            for name in ("valid", "test")
        ]

    def _rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derived_seed(self.seed, purpose))


def _at_most(count: int, pairs: Pairs, rng: np.random.Generator) -> Pairs:
    return pairs[torch.from_numpy(rng.permutation(len(pairs))[:count])]


def _condensed(graph: Graph) -> np.ndarray | None:
    """Dense, scaled and narrow. The filters are linear, so they may follow a projection as well as precede it."""
    if graph.features is None:
        return None
    matrix = graph.features.matrix
    shift, scale = column_weights(matrix)
    rows = (matrix - shift) * scale if isinstance(matrix, np.ndarray) else weighted(matrix, shift, scale)
    wide = graph.num_features > _MOST_COLUMNS
    return rows @ (topic_basis(rows, _MOST_COLUMNS) if wide else np.eye(graph.num_features))


@naming_arguments
def fingerprint(
    data: Any,
    *,
    features: Any = None,
    directed: bool | None = None,
    bipartite: bool | None = None,
    time: str | int | None = None,
    source: str | int | None = None,
    target: str | int | None = None,
    label: str | int | None = None,
    format: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    seeds: Sequence[int] = (0, 1, 2),
) -> pd.DataFrame:
    """How a quick model's test AUROC changes when it is retrained under each perturbation of the graph.

    The arguments are those of `link_moe.fit`, and each of `seeds` acts as its `seed`.

    Returns:
        A row for the original graph and for each of 11 perturbations, with the columns `perturbation`, `kind`,
        `auroc` (the mean), `effect` (log2 of `auroc` over the original's), their standard deviations over the seeds
        `auroc_sd` and `effect_sd`, and `landed` (the mean number of held-out pairs that became links).
        Without features, the six rows of that kind hold NaN.
    """
    reading = ReadOptions.among(locals())
    splits = ((seed, load_split(data, features, seed, reading)) for seed in checked_seeds(seeds))
    return measure(splits, logged_progress)


def checked_seeds(seeds: Sequence[int]) -> list[int]:
    found = [operator.index(seed) for seed in seeds]
    if not found or min(found) < 0 or len(set(found)) < len(found):
        raise LinkMoeError(f"the seeds must be distinct whole numbers such as 0, 1, 2, not {found}")
    return found


def checked_split(split: Split) -> Split:
    if not isinstance(split.task, LinkTask):
        raise LinkMoeError(f"{split.name}: has typed links, and a fingerprint is defined for untyped ones only")
    if "test" not in split.sets:
        raise LinkMoeError(f"{split.name}: has no test links, which a fingerprint needs")
    return split


def measure(splits: Iterable[tuple[int, Split]], progress: Progress, cache: Path | None = None) -> pd.DataFrame:
    """From each seed and its split. Each training's result is kept in `cache`, under a digest of all behind it."""
    results = []
    for seed, split in splits:
        checked_split(split)
        trial, key = Trial(split, seed), [split.training_digest, split.sets["test"].digest, seed]
        names = [name for name, each in PERTURBATIONS.items() if split.graph.num_features or each.kind != FEATURES]
        with progress(f"seed {seed}", len(names)) as advance:
            for name in names:
                make = partial(trial.measure, name)
                file = f"{digest(key, name, version('link-moe'), source_digest(_CODE))[:24]}.json"
                found = make() if cache is None else kept(cache / file, read_json, write_json, make)
                results.append({"perturbation": name, "seed": seed, **found})
                advance()
    return summarised(pd.DataFrame(results))


def summarised(results: pd.DataFrame) -> pd.DataFrame:
    """From a row for each perturbation and seed. An effect compares the means, and its spread each seed with itself."""
    auroc, landed = (
        results.pivot(index="seed", columns="perturbation", values=column).reindex(columns=list(PERTURBATIONS))
        for column in ("auroc", "landed")
    )
    floored = auroc.clip(lower=_LEAST_AUROC)
    columns = {
        "kind": pd.Series({name: each.kind for name, each in PERTURBATIONS.items()}),
        "auroc": auroc.mean(),
        "auroc_sd": auroc.std(),
        "effect": np.log2(floored.mean() / floored.mean()[ORIGINAL]),
        "effect_sd": np.log2(floored.div(floored[ORIGINAL], axis=0)).std(),
        "landed": landed.mean(),
    }
    return pd.DataFrame(columns).rename_axis("perturbation").reset_index()
