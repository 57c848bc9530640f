"""Finding experts by name, among the entry points of the installed packages."""

import ast
import inspect
from functools import cache
from importlib.metadata import Distribution, EntryPoint, distribution
from pathlib import Path
from typing import TYPE_CHECKING

from link_moe.errors import LinkMoeError, one_line, unknown_name
from link_moe.training.model_names import GROUP, installed_experts

if TYPE_CHECKING:
    from link_moe.experts.base import Expert
    from link_moe.experts.model import LinkModel

_OWN_PACKAGE = "link-moe"
_NEEDS = {"needs_features": "features", "needs_edge_types": "relations"}
_RESERVED = ("mixture", "gate")  # entries of metrics.json and of the options


def expert_names() -> list[str]:
    """Without importing any expert."""
    return sorted(installed_experts().names)


def registered_spelling(name: str) -> str:
    """`NCN` finds `ncn`."""
    name = name.strip()
    return name if name in expert_names() else name.lower()


def built_in_names() -> list[str]:
    return sorted(distribution(_OWN_PACKAGE).entry_points.select(group=GROUP).names)


def expert_class(name: str) -> "type[Expert]":
    """As a Lightning module."""
    from link_moe.experts.trainable import trainable

    found: type = scoring_class(name)
    return trainable(found)


def scoring_class(name: str) -> "type[LinkModel]":
    """Import that expert alone, and no more of it than scores."""
    from link_moe.experts.model import LinkModel

    entry = _entry(name)
    failure = f"the expert {name!r} of the package {_package(entry)}"
    if name in _RESERVED:
        raise LinkMoeError(f"{failure} has a reserved name")
    try:
        found = entry.load()
    except (Exception, SystemExit) as error:  # a plugin's import can fail in any way
        raise LinkMoeError(f"{failure} does not load: {type(error).__name__}: {one_line(error)}") from error
    if not (isinstance(found, type) and issubclass(found, LinkModel)):
        raise LinkMoeError(f"{failure} is not a subclass of link_moe.Expert")
    return found


def summary_of(name: str) -> tuple[str, str]:
    """What it needs, and its idea. A built-in expert's are read from its source, since torch takes seconds to load."""
    if _package(entry := _entry(name)) == _OWN_PACKAGE:
        module = ast.parse(Path(__file__).with_name(f"{entry.module.rpartition('.')[2]}.py").read_bytes())
        [own] = [node for node in module.body if isinstance(node, ast.ClassDef) and node.name == entry.attr]
        text, declared = (
            ast.get_docstring(own),
            [ast.unparse(each) for each in own.body if isinstance(each, ast.Assign)],
        )
        needs = [word for flag, word in _NEEDS.items() if f"{flag} = True" in declared]
    else:
        found = scoring_class(name)
        text, needs = found.__doc__, [word for flag, word in _NEEDS.items() if getattr(found, flag)]
    return next(iter(needs), "-"), inspect.cleandoc(text or "").partition("\n")[0]


def package_of(name: str) -> str:
    return _package(_entry(name))


def _entry(name: str) -> EntryPoint:
    entries = list(installed_experts().select(name=name))
    if not entries:
        raise unknown_name("expert", name, expert_names())
    # A plugin cannot replace a built-in expert, or saved runs would change their meaning.
    entries = [entry for entry in entries if _package(entry) == _OWN_PACKAGE] or entries
    if len(entries) > 1:
        raise LinkMoeError(f"the expert {name!r} is in several packages: {', '.join(map(_package, entries))}")
    return entries[0]


def _package(entry: EntryPoint) -> str:
    return _name_of(entry.dist) if entry.dist else entry.module


@cache  # each time, the package's whole metadata would be parsed
def _name_of(package: Distribution) -> str:
    return package.name
