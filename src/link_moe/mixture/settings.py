"""Choosing a run's experts, and checking the options of each."""

import logging
from collections.abc import Mapping, Sequence

from link_moe.errors import LinkMoeError, unknown_name
from link_moe.experts.registry import built_in_names, expert_class, expert_names
from link_moe.gate.module import GateModule
from link_moe.graph import Graph
from link_moe.nn.options import Options, complete_options

log = logging.getLogger(__name__)

PRESETS = {
    "fast": ("ranker", "buddy"),
    "full": tuple(built_in_names()),
    "paper": ("ncn", "ncnc", "neognn", "buddy", "mlp", "node2vec", "seal", "gcn", "nbfnet", "peg"),
}
GATE = "gate"


def requested_experts(experts: str | Sequence[str] | None, preset: str) -> list[str]:
    if preset not in PRESETS:
        raise unknown_name("preset", preset, PRESETS)
    if experts is None:
        return list(PRESETS[preset])
    typed = experts.split(",") if isinstance(experts, str) else experts
    names = list(dict.fromkeys(registered_spelling(name) for name in typed if name.strip()))
    if not names:
        raise LinkMoeError("no expert was named")
    return names


def registered_spelling(name: str) -> str:
    """`NCN` finds `ncn`."""
    name = name.strip()
    return name if name in expert_names() else name.lower()


def suited_experts(names: list[str], graph: Graph, data: str, by_name: bool) -> list[str]:
    """An expert that cannot use the graph is refused if it was asked for by name, and else left out."""
    suited = []
    for name in names:
        reason = expert_class(name).unsuited_to(graph)
        if reason is None:
            suited.append(name)
        elif by_name:
            raise LinkMoeError(f"{data}: the expert {name!r} {reason}")
        else:
            log.info("leaving out %s, which %s", name, reason)
    return suited


def full_options(names: list[str], given: Mapping[str, Options]) -> dict[str, Options]:
    """Every constructor argument of each expert and of the gate, checked, with the defaults filled in."""
    for name in given:
        if name != GATE and name not in expert_names():
            raise unknown_name("expert among the options", name, [GATE, *expert_names()])
        if name != GATE and name not in names:
            complete_options(name, expert_class(name), given[name] or {})
            log.warning("the options of %s are not used, since it is not among the experts", name)
    classes = {name: expert_class(name) for name in names} | {GATE: GateModule}
    return {name: complete_options(name, model_class, given.get(name) or {}) for name, model_class in classes.items()}
