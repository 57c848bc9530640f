"""What the default gate and the paper's have in common."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from link_moe.errors import LinkMoeError, require_positive, require_version
from link_moe.gate.inputs import GateInputs
from link_moe.gate.ranks import RANKS_VERSION
from link_moe.graph.features import SparseMatrix
from link_moe.heuristics.blocks import block_of, record_of
from link_moe.heuristics.scores import COLUMNS, LinkHeuristics
from link_moe.heuristics.triple_scores import TYPED_COLUMNS
from link_moe.nn.layers import Standardise, one_at_a_time
from link_moe.processes import ALONE, Ranks
from link_moe.tasks.choice import TASKS
from link_moe.training.scorer import PairScorer

GateFeaturesName = Literal[
    "all", "features", "structure", "local", "global", "traditional", "with_logits", "with_ranks"
]


class GateFeatures(NamedTuple):
    heuristics: tuple[str, ...]
    features: Literal["products", "sums"] | None = None
    logits: bool = False
    ranks: bool = False


_LOCAL, _GLOBAL = ("cn", "aa", "ra"), ("sp", "katz", "ppr")
STRUCTURE = (*_LOCAL, *_GLOBAL, "low_degree", "high_degree")
EVERY_COLUMN = tuple(dict.fromkeys(COLUMNS + TYPED_COLUMNS))

GATE_FEATURES: dict[str, GateFeatures] = {
    "all": GateFeatures(EVERY_COLUMN, "products"),
    "features": GateFeatures(("cosine",), "products"),
    "structure": GateFeatures(TYPED_COLUMNS),
    "local": GateFeatures(_LOCAL),
    "global": GateFeatures(_GLOBAL),
    "traditional": GateFeatures((), "sums"),
    "with_logits": GateFeatures(EVERY_COLUMN, "products", logits=True),
    "with_ranks": GateFeatures(EVERY_COLUMN, "products", logits=True, ranks=True),
}


class Gate(PairScorer):
    """logit = sum over experts o of G_o E_o, where G is a softmax of votes that a subclass computes.

    Args:
        inputs: What the votes are computed from. `all` is the heuristics and x_u * x_v. `with_logits` adds the
            experts' logits, and `with_ranks` also their ranks among the candidates of both ends. `traditional` is
            x_u + x_v alone. The others keep one kind of heuristic. The default gate takes `with_ranks` where it can
            and has no `top_k`. The default is otherwise `all`.
        top_k: Only this many experts get a weight for a pair, and the others need not score it.
    """

    known_heuristics: ClassVar[tuple[str, ...]] = EVERY_COLUMN
    reads_heuristics: ClassVar[bool] = True
    branches: nn.ModuleDict
    _columns: Tensor

    def __init__(self, inputs: GateFeaturesName | None = None, top_k: int | None = None) -> None:
        super().__init__()
        if inputs is not None and inputs not in GATE_FEATURES:
            raise ValueError(f"inputs must be one of {', '.join(GATE_FEATURES)}, not {inputs!r}")
        require_positive(top_k=top_k)
        self.inputs = inputs
        self.top_k = top_k
        self._features_read = GATE_FEATURES[inputs or "all"]

    @property
    def reads_ranks(self) -> bool:
        return self._features_read.ranks

    def votes(self, inputs: GateInputs) -> Tensor:
        """G before the softmax, [P, M]."""
        raise NotImplementedError

    def calibrated(self, inputs: GateInputs) -> Tensor:
        """E, [P, M]."""
        return inputs.where_available(inputs.logits, 0)

    def weights(self, inputs: GateInputs) -> Tensor:
        """G, [P, M]: not negative, adding up to 1, and 0 for an expert that is unavailable or outside the top k."""
        return self._weightings(inputs.to(self.device))[-1].to(inputs.logits.device)

    def forward(self, inputs: GateInputs) -> Tensor:
        return (self.weights(inputs) * self.calibrated(inputs)).sum(dim=1)

    def score(self, inputs: GateInputs) -> Tensor:
        """Float64 log-odds [P] on the CPU, for as many links as non-links."""
        return self._score(inputs, ALONE)

    def mixed(self, inputs: GateInputs) -> tuple[Tensor, Tensor]:
        """What `score` and `weights` give, from one pass."""
        scores, weights = [], []
        with self._evaluating():
            for chunk in inputs.chunks():
                shares = self.weights(on_device := chunk.to(self.device))
                scores.append((shares * self.calibrated(on_device)).sum(dim=1).cpu())
                weights.append(shares.cpu())
        return self._require_finite(torch.cat(scores).double()), torch.cat(weights)

    def needed(self, inputs: GateInputs) -> Tensor:
        """Booleans [P, M]: where an expert counts, told before its logits are known."""
        if self.top_k is None or self._features_read.logits:
            return inputs.where_available(torch.ones_like(inputs.logits, dtype=torch.bool), False)
        with self._evaluating():
            return torch.cat([self.weights(each) > 0 for each in inputs.chunks()])

    def training_logits(self, inputs: GateInputs) -> list[Tensor]:
        """With `top_k`, the dense mixture is trained too, or an expert outside the top could never enter it."""
        weightings, logits = self._weightings(inputs), self.calibrated(inputs)
        return [(weights * logits).sum(dim=1) for weights in weightings]

    def adapt(
        self, experts: list[str], positives: GateInputs, negatives: GateInputs, heuristics: LinkHeuristics, **facts: Any
    ) -> None:
        """Make the layers for these training pairs, and standardise by them."""
        self.construct(
            {
                "experts": experts,
                "heuristics": record_of(heuristics),
                "num_heuristics": positives.heuristics.shape[1],
                "num_features": 0 if positives.features is None else int(positives.features.matrix.shape[1]),
                **facts,
            }
        )
        self._fit_logits(positives, negatives)
        if self.reads_ranks:
            self.standard_ranks.fit(_ranks(positives), _ranks(negatives))
        self.standard_heuristics.fit(positives.heuristics, negatives.heuristics)

    def _fit_logits(self, positives: GateInputs, negatives: GateInputs) -> None:
        self.standard_logits.fit(positives.logits, negatives.logits)

    def _standard_logits(self, inputs: GateInputs) -> Tensor:
        return inputs.where_available(self.standard_logits(inputs.logits), 0)

    def require_inputs(self, num_features: int) -> None:
        if self.inputs in ("features", "traditional") and not num_features:
            raise LinkMoeError(f"a gate with inputs={self.inputs} needs node features, and the graph has none")

    def _make_layers(self, blueprint: dict[str, Any]) -> None:
        """A subclass adds a branch for each of `_branch_widths`."""
        self._features_read = GATE_FEATURES[blueprint.get("inputs", self.inputs or "all")]
        reading, experts, heuristics = self._features_read, len(blueprint["experts"]), blueprint["num_heuristics"]
        self.require_inputs(blueprint["num_features"])
        self.standard_logits = Standardise(experts)
        self.standard_heuristics = Standardise(heuristics)
        if reading.ranks:
            require_version("the experts' ranks", blueprint.setdefault("ranks", RANKS_VERSION), RANKS_VERSION)
            self.standard_ranks = Standardise(2 * experts)
        read = set(reading.heuristics) & set(self.known_heuristics)
        names = _heuristics_of(blueprint).columns
        columns = [column for column, name in enumerate(names[:heuristics]) if name in read]
        # Indexing by a list would copy it to the device in every step.
        self.register_buffer("_columns", torch.tensor(columns, dtype=torch.long), persistent=False)
        widths = {
            "structure": len(columns) + experts * (reading.logits + 2 * reading.ranks),
            "features": blueprint["num_features"] if reading.features else 0,
        }
        self._branch_widths = {branch: width for branch, width in widths.items() if width}

    def _hidden(self, inputs: GateInputs) -> Tensor:
        """The branches' outputs side by side. Wide features are taken a few pairs at a time."""
        if "features" in self.branches and len(inputs) > inputs.most_products:
            pieces: list[Callable[[], Tensor]] = [
                partial(lambda rows: self._hidden(inputs.take(rows)), rows) for rows in inputs.chunk_rows()
            ]
            return one_at_a_time(pieces, inputs.logits.device)
        return torch.cat([branch(self._branch_input(name, inputs)) for name, branch in self.branches.items()], dim=1)

    def _branch_input(self, branch: str, inputs: GateInputs) -> Tensor | SparseMatrix:
        if branch == "features":
            return inputs.feature_sums if self._features_read.features == "sums" else inputs.feature_products
        values = self.standard_heuristics(inputs.heuristics).float()[:, self._columns]
        if self._features_read.logits:
            values = torch.cat([values, self._standard_logits(inputs).float()], dim=1)
        if self.reads_ranks:
            ends = self.standard_ranks(_ranks(inputs)).unflatten(1, (-1, 2)).unbind(2)
            values = torch.cat([values, *(inputs.where_available(each, 0) for each in ends)], dim=1)
        return values

    def _weightings(self, inputs: GateInputs) -> list[Tensor]:
        """The dense G and, if it differs, the sparse one."""
        votes = inputs.where_available(self.votes(inputs), -torch.inf)
        if self.top_k is None or self.top_k >= votes.shape[1]:
            return [votes.softmax(dim=1)]
        # A stable sort, so that tied votes choose the same experts in any batch.
        losers = votes.argsort(dim=1, descending=True, stable=True)[:, self.top_k :]
        return [votes.softmax(dim=1), votes.scatter(1, losers, -torch.inf).softmax(dim=1)]

    def _score(self, inputs: GateInputs, ranks: Ranks) -> Tensor:
        with self._evaluating():
            logits = ranks.mapped(lambda rows: self(inputs.take(rows).to(self.device)).cpu(), inputs.chunk_rows())
        return self._require_finite(torch.cat(logits).double())


def _ranks(inputs: GateInputs) -> Tensor:
    if inputs.ranks is None:
        raise LinkMoeError("a gate with inputs=with_ranks needs the experts' ranks, which these caches lack")
    return inputs.ranks.flatten(1)


def _heuristics_of(blueprint: dict[str, Any]) -> LinkHeuristics:
    """A blueprint from before the blocks had names meant version 1 of its graph's heuristics."""
    first: dict[str, Any] = {
        "name": "triple_heuristics" if blueprint.get("num_relations") else "heuristics",
        "version": 1,
        "limits": {},
    }
    return block_of(blueprint.get("heuristics", first), (task.heuristics for task in TASKS.values()))
