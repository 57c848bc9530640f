"""The logits of `RelationalPaths` for chosen targets of single sources, from the nodes between them alone."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.typed_frontiers import TypedPlan, typed_plans
from link_moe.graph.kernels.typed_sums import Inbox
from link_moe.nn.layers import rows_of
from link_moe.nn.relational_paths import RelationalPaths
from link_moe.nn.relational_sum import relational_sum


class LocalPaths:
    """Holds the background: what each step does on `graph` when there is no source, whatever is asked."""

    def __init__(self, paths: RelationalPaths, graph: Graph) -> None:
        self.paths, self.inbox = paths, paths.inbox(graph)
        self.steps = []
        x = paths.query.weight.new_zeros(graph.num_nodes, paths.query.embedding_dim)
        for step in paths.steps_taken():
            mixed = step.mix(x, relational_sum(self.inbox, x, step.scales)) + step.bias
            gain = step.activate(mixed)
            self.steps.append((step, torch.cat([step.scales, x.new_ones(1, x.shape[1])]), mixed, gain))
            x = x + gain
        self.background = x

    def both_ways(self, triples: Pairs) -> Tensor:
        """[2, P]: the logit of each tail from its head, and of each head from its tail by the inverse relation."""
        assert triples.relation is not None
        inverse = triples.relation + self.paths.query.num_embeddings // 2
        return self.logits(Pairs.concat(triples, Pairs(triples.target, triples.source, inverse))).view(2, -1)

    def logits(self, pairs: Pairs) -> Tensor:
        """[P], for pairs whose relations are below 2 R."""
        assert pairs.relation is not None
        keys = (pairs.source * self.paths.query.num_embeddings + pairs.relation).cpu().numpy()
        order = torch.from_numpy(keys.argsort()).to(pairs.source.device)
        pairs = pairs[order]
        found = torch.cat([self._read(plan, pairs[plan.span]) for plan in self._plans(pairs)])
        return torch.empty_like(found).index_copy(0, order, found)

    def _plans(self, pairs: Pairs) -> Iterator[TypedPlan]:
        return typed_plans(self.inbox, self.paths.query.num_embeddings, pairs, len(self.steps))

    def _read(self, plan: TypedPlan, pairs: Pairs) -> Tensor:
        assert pairs.relation is not None
        table = start = torch.nn.functional.pad(self.paths.query.weight, (0, 0, 1, 0))
        for (step, scales, mixed, gain), layer in zip(self.steps, plan.layers, strict=True):
            change = rows_of(table, layer.own)
            stirred = rows_of(mixed, layer.nodes) + step.mix(change, relational_sum(layer.inbox, table, scales))
            table = torch.cat([start, change + step.activate(stirred) - rows_of(gain, layer.nodes)])
        return self.paths.read(rows_of(self.background, pairs.target) + rows_of(table, plan.answers), pairs.relation)


def mean_sizes(graph: Graph, pairs: Pairs, depth: int) -> np.ndarray:
    """The rows and the messages that an average one of `pairs` needs."""
    plans = typed_plans(Inbox.of(graph), 2 * graph.num_relations, pairs, depth)
    sizes = [(len(layer.nodes), len(layer.inbox.senders)) for plan in plans for layer in plan.layers]
    return np.sum(sizes, axis=0) / len(pairs)
