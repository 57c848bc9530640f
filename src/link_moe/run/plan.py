"""What a user asks of a run beyond its data: the experts, and the options of each."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path

import torch

from link_moe.errors import LinkMoeError, unknown_name
from link_moe.experts.memory import too_large
from link_moe.experts.registry import built_in_names, expert_names, registered_spelling, scoring_class
from link_moe.gate.default import DefaultGate
from link_moe.graph import Graph
from link_moe.run.schema import GATE
from link_moe.tasks.split import Split
from link_moe.training.scorer import Options, complete_options

log = logging.getLogger(__name__)

GATE_LINKS = ("valid", "train")
INSTANT, PRETRAINED = "instant", "pretrained"


@dataclass(frozen=True)
class Plan:
    """Each attribute is the flag of that name, but for `lists`: whether recommendations are measured too."""

    experts: str | Sequence[str] | None = None
    preset: str = "fast"
    seed: int = 0
    options: Mapping[str, Options] = field(default_factory=dict)
    gate_links: str = "valid"
    checkpoints: Sequence[str | Path] = ()
    accelerator: str = "auto"
    precision: str | None = None
    budget: float | None = None
    lists: bool = True

    @property
    def is_instant(self) -> bool:
        return self.preset == INSTANT and self.experts is None

    def __post_init__(self) -> None:
        if self.gate_links not in GATE_LINKS:
            raise unknown_name("choice of --gate-links", str(self.gate_links), GATE_LINKS)
        if self.budget is not None and not (isinstance(self.budget, Real) and 0 < float(self.budget) < math.inf):
            raise LinkMoeError(f"--budget must be a number of minutes above 0, not {self.budget!r}")


PRESETS = {
    "fast": (),  # the task's
    INSTANT: (PRETRAINED,),
    "full": tuple(built_in_names()),
    "paper": ("ncn", "ncnc", "neognn", "buddy", "mlp", "node2vec", "seal", "gcn", "nbfnet", "peg"),
}


def requested_experts(experts: str | Sequence[str] | None, preset: str, split: Split | None = None) -> list[str]:
    if preset not in PRESETS:
        raise unknown_name("preset", preset, PRESETS)
    if experts is None:
        return list(PRESETS[preset] or (split.task.experts_for(split.graph) if split else ()))
    listed = experts.split(",") if isinstance(experts, str) else experts
    names = list(dict.fromkeys(registered_spelling(name) for name in listed if name.strip()))
    if not names:
        raise LinkMoeError("no expert was named")
    return names


def suited_experts(
    options: Mapping[str, Options],
    graph: Graph,
    data: str,
    by_name: bool,
    device: torch.device | str = "cpu",
    trained: Collection[str] = (),
) -> list[str]:
    """An expert that cannot use the graph or would not fit is refused if it was named, and else left out.

    The estimate of memory is for training, so those that are already `trained` are spared it.
    """
    suited = []
    for name in [name for name in options if name != GATE]:
        kind = scoring_class(name)
        reason = kind.unsuited_to(graph) or (
            None if name in trained else too_large(kind(**options[name]), graph, device)
        )
        if reason is None:
            suited.append(name)
        elif by_name:
            raise LinkMoeError(f"{data}: the expert {name!r} {reason}")
        else:
            log.info("leaving out %s, which %s", name, reason)
    if not suited:
        raise LinkMoeError(f"{data}: none of the preset's experts is left")
    return suited


def check_options(given: Mapping[str, Options]) -> None:
    """Before the data are read, which can take minutes."""
    for name, options in given.items():
        if name != GATE and name not in expert_names():
            raise unknown_name("expert among the options", name, [GATE, *expert_names()])
        complete_options(name, DefaultGate if name == GATE else scoring_class(name), options or {})


def planned_options(plan: Plan, split: Split) -> dict[str, Options]:
    """OGB's rules forbid outside data, so on its datasets pretrained weights are used only where they are asked for."""
    names, given = requested_experts(plan.experts, plan.preset, split), dict(plan.options)
    if plan.is_instant and (reason := scoring_class(PRETRAINED).unsuited_to(split.graph)):
        raise LinkMoeError(f"{split.name}: the preset instant {reason}; leave out --preset")
    if split.official is not None and not plan.is_instant:
        if plan.experts is None and PRETRAINED not in given:
            names = [name for name in names if name != PRETRAINED]
        if "ranker" in names:
            given["ranker"] = {"pretrained": False} | (given.get("ranker") or {})
    return full_options(names, given)


def full_options(names: list[str], given: Mapping[str, Options]) -> dict[str, Options]:
    """Every constructor argument of each expert and of the gate, checked, with the defaults filled in."""
    check_options(given)
    for name in given:
        if name != GATE and name not in names:
            log.warning("the options of %s are not used, since it is not among the experts", name)
    classes = {name: scoring_class(name) for name in names} | {GATE: DefaultGate}
    return {name: complete_options(name, model_class, given.get(name) or {}) for name, model_class in classes.items()}
