"""What an expert stores beside its weights. The keys are a stored format, so they are written out."""

from typing import Any

from link_moe.graph import GraphShape

Blueprint = dict[str, Any]
_SHAPE_KEYS = ("num_nodes", "num_features", "num_relations", "directed", "timed", "num_links")
_RARE_KEYS = ("weighted", "has_non_links", "has_events", "repeats", "many_graphs", "has_targets", "num_link_attributes")


def blueprint_of(shape: GraphShape) -> Blueprint:
    """As it builds, an expert may add `heuristics`, or `pair_features` and `limits`."""
    sizes = shape.num_nodes, shape.num_features, shape.num_relations, shape.directed, shape.timed, shape.num_links
    return dict(zip(_SHAPE_KEYS, sizes, strict=True)) | {
        key: getattr(shape, key) for key in _RARE_KEYS if getattr(shape, key)
    }


def shape_of(blueprint: Blueprint) -> GraphShape:
    return GraphShape(
        *(blueprint[key] for key in _SHAPE_KEYS), **{key: blueprint[key] for key in _RARE_KEYS if key in blueprint}
    )


def upgraded(blueprint: Blueprint) -> Blueprint:
    """A copy in today's format. The first one had a `budget` for all models, from which each took its limits."""
    if "budget" not in blueprint:
        return dict(blueprint)
    new: Blueprint = {"directed": False, "timed": False, "num_links": 0} | blueprint
    old: dict[str, Any] = {
        "rival_share": None,
        "all_hubs_up_to": 0,
        "busiest_voter": None,
        "references": 2000,
        "compact_views": False,
    }
    old |= new.pop("budget")  # the earliest lacked those
    ppr, compact = {"ppr_tolerance": old["ppr_tolerance"]}, {"compact": old["compact_views"]}
    voting = {"hubs": 1024, "busiest_voter": old["busiest_voter"], "all_hubs_up_to": old["all_hubs_up_to"]}
    if new["num_relations"]:
        blocks = {"rules": {}, "roles": {}, "untyped": ppr}
        new["limits"] = {"links": min(5000, 100_000_000 // new["num_nodes"])}
    else:
        blocks = {"structure": ppr | compact, "resemblance": voting}
        blocks |= {"similarity": {"references": old["references"]} | compact} if new["num_features"] else {}
        blocks |= ({"direction": voting} if new["directed"] else {}) | ({"recency": {}} if new["timed"] else {})
        restraint = float(old["rival_share"] is not None)
        new["limits"] = {"folds": old["folds"], "links_per_fold": old["links_per_fold"], "restraint": restraint}
    new["pair_features"] = [{"name": name, "version": 1, "limits": limits} for name, limits in blocks.items()]
    new["heuristics"] = {"name": "heuristics", "version": 1, "limits": {"katz_steps": old["katz_steps"]} | ppr}
    return new
