"""The contract that every expert keeps, as a check on small planted graphs that a plugin's tests can call."""

import io
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NoReturn
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from link_moe.errors import LinkMoeError
from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.tasks.choice import split_graph
from link_moe.tasks.metrics import evaluate
from link_moe.tasks.ranking import Role
from link_moe.tasks.split import Split
from link_moe.tasks.triples import TripleTask, ranked_triples
from link_moe.training.batches import TrainingBatch
from link_moe.training.data_module import LinkDataModule
from link_moe.training.scorer import complete_options
from link_moe.training.trainer import train

_GROUPS, _GROUP_SIZE = 10, 12
NUM_NODES = _GROUPS * _GROUP_SIZE + 1  # the last is isolated
_RELATIONS, _HELD_OUT = 5, 30


@cache
def planted(with_features: bool, directed: bool = False) -> Split:
    return split_graph("planted groups", NodeIds.numbered(NUM_NODES), _groups(with_features, directed), seed=0)


@cache
def planted_triples(with_features: bool) -> Split:
    """The directed groups, each with a relation that it shares with one other."""
    groups = _groups(with_features, directed=True)
    relation = groups.links.source // _GROUP_SIZE % _RELATIONS
    whole = Graph(groups.edge_index, NUM_NODES, x=groups.features, directed=True, edge_type=relation)
    held_out = whole.links[torch.from_numpy(np.random.default_rng(0).permutation(whole.num_links)[: 2 * _HELD_OUT])]
    graph, parts = whole.without(held_out), zip(("valid", "test"), held_out.chunks(_HELD_OUT), strict=True)
    nodes = NodeIds(list(map(str, range(NUM_NODES))), relations=map(str, range(_RELATIONS)))
    sets = {name: ranked_triples(name, graph, links, whole) for name, links in parts}
    return Split("planted triples", TripleTask(), nodes, graph, sets, graph, negatives="filtered")


def _groups(with_features: bool, directed: bool) -> Graph:
    """Dense groups with a few links between them, and noisy features that name the group.

    Directed links run from a group's earlier members to its later ones, and more features then name that place.
    """
    rng, group = np.random.default_rng(0), np.arange(NUM_NODES - 1) // _GROUP_SIZE
    linked = rng.random((len(group), len(group))) < np.where(group[:, None] == group, 0.7, 0.003)
    x = rng.random((NUM_NODES, 3 * _GROUPS)) < 0.03
    x[:-1] |= (np.arange(3 * _GROUPS) // 3 == group[:, None]) & (rng.random(x[:-1].shape) < 0.8)
    if directed:
        x = np.hstack([x, np.arange(NUM_NODES)[:, None] % _GROUP_SIZE > np.arange(_GROUP_SIZE)])
    return Graph(np.triu(linked, 1).nonzero(), NUM_NODES, x=x if with_features else None, directed=directed)


_LEAST_AUROC = 0.8
_LEAST_MRR = 0.12  # of triples, where random scores get 0.045
_LEAST_AHEAD = 0.65  # a score that is blind to the difference gets 0.5


def check_expert(expert: type[Expert] | str, **options: Any) -> None:
    """Train an expert on a small planted graph, and raise AssertionError at the first promise that it breaks.

    It checks the options, the shape of the logits, their independence of batch, order and direction, saving and
    loading, determinism, what the class declares about masking, features, unseen nodes and direction, and that it
    learns. An expert that supports typed links is checked on a typed graph too, or only there if it needs them.

    Args:
        expert: A subclass of `Expert`, or a registry name.
        options: Constructor arguments, to make the model small or its training short.
    """
    model_class = expert_class(expert) if isinstance(expert, str) else expert
    if not model_class.needs_edge_types:
        _Check(model_class, options, planted(with_features=True)).run()
        if model_class.supports_direction:
            _Check(model_class, options, planted(with_features=True, directed=True)).run_directed()
    if model_class.needs_edge_types or model_class.supports_edge_types:
        _Check(model_class, options, planted_triples(model_class.needs_features)).run_typed()


class _Check:
    def __init__(self, model_class: type[Expert], options: dict[str, Any], split: Split) -> None:
        self.model_class, self.options, self.split = model_class, options, split
        nodes = torch.arange(0, NUM_NODES, 6)
        grid, kinds = torch.cartesian_prod(nodes, nodes).T, split.graph.num_relations
        relation = torch.arange(len(nodes) ** 2) % kinds if kinds else None
        self.pairs = Pairs.concat(Pairs(grid[0], grid[1], relation), split.graph.links[:50])

    def run(self) -> None:
        expert, test = self.checked(), self.split.sets["test"]
        self.check_declarations(expert)
        auroc = evaluate(test, expert.score(test.graph, test.pairs))["auroc"]
        if auroc < _LEAST_AUROC:
            self.fail(f"did not learn planted groups: its AUROC is {auroc:.2f}, and {_LEAST_AUROC} is needed")

    def run_directed(self) -> None:
        expert, links = self.trained(self.split), self.split.sets["test"].part(Role.POSITIVE)
        self.check_independence(expert)
        self.check_saving(expert)
        self.check_ahead(expert, links, links.flipped(), "supports_direction", "their reverses")

    def run_typed(self) -> None:
        if reason := self.model_class.unsuited_to(self.split.graph):
            self.fail(f"{reason}; an expert of triples declares both supports_edge_types and supports_direction")
        expert, test = self.checked(), self.split.sets["test"]
        if expert.supports_unseen_nodes:
            self.check_renaming(expert)
        links = test.part(Role.POSITIVE)
        assert links.relation is not None
        others = Pairs(links.source, links.target, (links.relation + 1) % test.graph.num_relations)
        self.check_ahead(expert, links, others, "supports_edge_types", "the same pairs with another relation")
        if (mrr := evaluate(test, expert.score(test.graph, test.pairs))["mrr"]) < _LEAST_MRR:
            self.fail(f"did not learn planted triples: its MRR is {mrr:.2f}, and {_LEAST_MRR} is needed")

    def checked(self) -> Expert:
        """A trained expert that keeps the promises which hold on every kind of graph."""
        try:
            self.options = complete_options(self.model_class.__name__, self.model_class, self.options)
        except LinkMoeError as error:
            self.fail(f"must take the options given, and only options whose values are JSON: {error}")
        self.check_shapes()
        expert = self.trained(self.split)
        self.check_independence(expert)
        self.check_other_graph(expert)
        self.check_masking(expert)
        self.check_determinism()
        self.check_saving(expert)
        return expert

    def check_ahead(self, expert: Expert, links: Pairs, others: Pairs, flag: str, what: str) -> None:
        lead = expert.score(self.split.graph, links) - expert.score(self.split.graph, others)
        ahead = (lead.round(decimals=4).sign().mean().item() + 1) / 2
        if ahead < _LEAST_AHEAD:
            self.fail(
                f"declares {flag}, but puts {ahead:.0%} of planted links above {what} "
                f"(a tie counts half), and {_LEAST_AHEAD:.0%} is needed"
            )

    def check_renaming(self, expert: Expert) -> None:
        graph, pairs = self.split.graph, self.pairs
        name = torch.from_numpy(np.random.default_rng(0).permutation(NUM_NODES))
        x = None if graph.features is None else graph.x[name.argsort()]
        renamed = Graph(name[graph.edge_index], NUM_NODES, x=x, directed=True, edge_type=graph.edge_type)
        found = expert.score(renamed, Pairs(name[pairs.source], name[pairs.target], pairs.relation))
        fault = "declares supports_unseen_nodes, but its logits change when the entities are renamed"
        self.require_close(found, expert.score(graph, pairs), fault)

    def check_shapes(self) -> None:
        expert, graph = self.model_class(**self.options), self.split.graph
        with torch.random.fork_rng(devices=[]):
            expert.build(graph.shape)
            expert.pretrain(graph)
            for pairs in (self.pairs, self.pairs[:1]):
                logits = self.decoder(expert)(pairs)
                if not (isinstance(logits, Tensor) and logits.shape == (len(pairs),) and logits.is_floating_point()):
                    found = f"{logits.dtype} {list(logits.shape)}" if isinstance(logits, Tensor) else type(logits)
                    self.fail(f"must decode to a float tensor of shape [{len(pairs)}], not {found}")
                if not logits.isfinite().all():
                    self.fail("gives a logit that is not finite, perhaps for an isolated node or a self pair")

    def check_independence(self, expert: Expert) -> None:
        pairs, decoded = self.pairs, self.decoder(expert)
        whole, order = decoded(pairs), torch.from_numpy(np.random.default_rng(0).permutation(len(pairs)))
        self.require_close(self.decoder(expert)(pairs), whole, "is random in evaluation: two calls gave other logits")
        self.require_close(decoded(pairs), whole, "changes the state in `decode`, but later batches read it again")
        self.require_close(decoded(pairs[order]), whole[order], "gives logits that depend on the order of the pairs")
        for some in (order[:40], order[:1]):
            self.require_close(decoded(pairs[some]), whole[some], "gives logits that depend on the rest of the batch")
        if not self.split.graph.directed:
            mirrored = decoded(pairs.flipped())
            self.require_close(mirrored, whole, "is not symmetric: (u, v) and (v, u) differ on an undirected graph")

    def check_other_graph(self, expert: Expert) -> None:
        graph = self.split.graph
        before, prepared = self.decoder(expert)(self.pairs), expert.prepare(graph)
        expert.score(graph.without(graph.links[::2]), self.pairs)
        with torch.no_grad():
            after = expert.decode(expert.encode(prepared), prepared, self.pairs)
        fault = "remembers another graph; `prepare` must attach its work to the graph, not to the expert"
        self.require_close(after, before, fault)

    def check_masking(self, expert: Expert) -> None:
        batch = next(iter(expert.training_batches(self.split.graph, np.random.default_rng(0))))
        if not (expert.masks_targets and isinstance(batch, TrainingBatch)):
            return
        with torch.no_grad(), patch.object(expert, "encode", wraps=expert.encode) as encode:
            expert.eval().training_logits(batch)
        graphs = [graph for call in encode.call_args_list for graph in (*call.args, *call.kwargs.values())]
        if any(graph.contains(batch.positives).any() for graph in graphs if isinstance(graph, Graph)):
            self.fail("declares masks_targets, but encodes a step's own links; use self.training_graph(batch)")

    def check_determinism(self) -> None:
        first, second = (self.trained(self.split, max_epochs=2).score(self.split.graph, self.pairs) for _ in range(2))
        if not torch.equal(first, second):
            self.fail("is not deterministic: one seed gave two models; draw from torch's generator or the given rng")

    def check_saving(self, expert: Expert) -> None:
        assert expert.blueprint is not None
        for name, value in expert.state_dict().items():
            if not isinstance(value, Tensor) or value.layout != torch.strided:
                self.fail(f"cannot be saved in a run: {name} is not a dense tensor")
        torch.save(expert.state_dict(), file := io.BytesIO())
        fault = "does not survive saving and loading; keep what it learns in parameters or buffers that `build` makes"
        try:
            with torch.random.fork_rng(devices=[]):
                loaded = self.model_class(**self.options)
                loaded.construct(expert.blueprint)
            loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
            logits = self.decoder(loaded)(self.pairs)
        except Exception as error:
            self.fail(f"{fault} ({error!r})")
        self.require_close(logits, self.decoder(expert)(self.pairs), fault)

    def check_declarations(self, expert: Expert) -> None:
        experts = [expert]
        if not expert.needs_features:
            try:
                experts.append(self.trained(planted(with_features=False), max_epochs=1))
            except Exception as error:
                self.fail(f"fails on a graph without features; set needs_features = True if it must ({error!r})")
        for known, x in zip(experts, (self.split.graph.x, None), strict=False):
            if known._scores_unseen_nodes:
                edges = torch.cat([self.split.graph.edge_index, torch.tensor([[0], [NUM_NODES]])], dim=1)
                larger = Graph(edges, x=None if x is None else torch.cat([x, x[:1]]))
                try:
                    known.score(larger, Pairs(torch.tensor([1]), torch.tensor([NUM_NODES])))
                except Exception as error:
                    self.fail(f"declares supports_unseen_nodes, but cannot score a new node ({error!r})")

    def trained(self, split: Split, max_epochs: int | None = None) -> Expert:
        make = partial(self.model_class, **self.options)
        return train(make, LinkDataModule._of(split), 0, lambda: None, max_epochs=max_epochs)

    @torch.no_grad()
    def decoder(self, expert: Expert) -> Callable[[Pairs], Tensor]:
        """Past `score`, whose sorting would hide a dependence on order or direction."""
        graph = expert.eval().prepare(self.split.graph)
        state = expert.encode(graph)
        return torch.no_grad()(lambda pairs: expert.decode(state, graph, pairs))

    def require_close(self, found: Tensor, expected: Tensor, fault: str) -> None:
        if not torch.allclose(found, expected, rtol=1e-4, atol=1e-4):
            self.fail(f"{fault} (off by up to {(found - expected).abs().max():.2g})")

    def fail(self, fault: str) -> NoReturn:
        raise AssertionError(f"{self.model_class.__name__} {fault}")
