"""Studies of finished runs, and of the data that they learn from."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from link_moe.analysis.analyses import comparison, contributions, groups, heuristic_pairs, overlap
    from link_moe.analysis.fingerprints import fingerprint
    from link_moe.analysis.report import write_report

__all__ = ["comparison", "contributions", "fingerprint", "groups", "heuristic_pairs", "overlap", "write_report"]

# Imported on first use, so that a table waits for no plotting library.
_HOMES = dict.fromkeys(__all__, "analyses") | {"fingerprint": "fingerprints", "write_report": "report"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'link_moe.analysis' has no attribute {name!r}")
    return getattr(import_module(f"link_moe.analysis.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
