"""Finding experts by name, among the entry points of the installed packages."""

from importlib.metadata import EntryPoint, distribution

from link_moe.errors import LinkMoeError, one_line, unknown_name
from link_moe.experts.base import Expert
from link_moe.training.model_names import GROUP, installed_experts

_OWN_PACKAGE = "link-moe"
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


def expert_class(name: str) -> type[Expert]:
    """Import that expert alone."""
    entry = _entry(name)
    failure = f"the expert {name!r} of the package {_package(entry)}"
    if name in _RESERVED:
        raise LinkMoeError(f"{failure} has a reserved name")
    try:
        found = entry.load()
    except (Exception, SystemExit) as error:  # a plugin's import can fail in any way
        raise LinkMoeError(f"{failure} does not load: {type(error).__name__}: {one_line(error)}") from error
    if not (isinstance(found, type) and issubclass(found, Expert)):
        raise LinkMoeError(f"{failure} is not a subclass of link_moe.Expert")
    return found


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
    return entry.dist.name if entry.dist else entry.module
