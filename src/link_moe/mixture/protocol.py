"""What a run's figures were measured on, and under which rules."""

from typing import Any

from link_moe.data.official import OGB_NEGATIVES
from link_moe.data.pair_set import PairSet, Role
from link_moe.data.split import Split


def set_description(pair_set: PairSet, drawn: str, gate_links: str) -> dict[str, Any]:
    links, negatives, pool = (len(pair_set.rows(role)) for role in Role)
    # The gate's links chose the experts' epochs, which flatters the experts and the gate above them.
    optimistic = pair_set.name == gate_links
    counts = {"links": links + pair_set.missed, "negatives": negatives, "pool": pool}
    counts["repeats"] = int(pair_set.graph.contains(pair_set.part(Role.POSITIVE)).sum())
    counts |= {"entities": pair_set.graph.num_nodes} if pair_set.graph.num_relations else {}
    return counts | {
        "new_graph": pair_set.has_new_nodes,
        "negatives_per_link": pair_set.own_negatives,
        "drawn": drawn,
        "optimistic": optimistic,
    }


def protocol_of(split: Split, gate_links: str) -> dict[str, Any]:
    """For the manifest. `label` says it all in words, and the keys about OGB are None for other data."""
    official = split.official
    said = [f"the gate learns from {'validation' if gate_links == 'valid' else 'held-back training'} links"]
    facts = {"gate_links": gate_links, "dataset": None, "metric": None, "within_ogb_rules": None}
    if split.is_tested_on_new_nodes:
        said.append("the test links are on a new graph")
    if official is None:
        return facts | {"label": "; ".join(said)}
    if official.uses_validation:
        said.append("validation links join the graph at test time")
    if split.repeat_floor is not None:
        said.append("the mixture lifts pairs that are linked already")
    if official.external_features:
        said.append("the features are external data")
    breach = None
    if split.is_tested_on_new_nodes:
        breach = "the test links are not OGB's"
    elif split.negatives != OGB_NEGATIVES:
        breach = "the negatives are not OGB's"
    elif gate_links == "valid" and not official.uses_validation:
        breach = "they forbid training on validation links; use --gate-links train"
    said.append("within OGB's rules" if breach is None else f"outside OGB's rules ({breach})")
    label = f"{official.name}; {'; '.join(said)}"
    return facts | {"dataset": official.name, "metric": official.metric, "within_ogb_rules": not breach, "label": label}
