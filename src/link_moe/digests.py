"""Digests of content, which key the caches and reveal damage."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """A SHA-256 of arrays and JSON values. Order, shape and element type all count."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype.str}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).data)
        else:
            total.update(json.dumps(part, sort_keys=True).encode())
        total.update(b"\0")
    return total.hexdigest()


def derived_seed(seed: int, purpose: str) -> int:
    """A seed for one job, so that no job's draws depend on which others ran before it."""
    return int(digest(seed, purpose)[:8], 16)


def source_digest(files: Iterable[str] | None = None, *classes: type) -> str:
    """Of these files of the package, by default all, and of those in it that define the classes and their bases."""
    own = {base for each in classes for base in each.__mro__ if base.__module__.startswith("link_moe.")}
    names = {*(files or _sources()), *(f"{base.__module__.partition('.')[2].replace('.', '/')}.py" for base in own)}
    return digest({name: _sources()[name] for name in sorted(names)})


@cache  # read once: an edit made while a benchmark runs is not the code that it runs
def _sources() -> dict[str, str]:
    root = Path(__file__).parent
    return {file.relative_to(root).as_posix(): digest(np.fromfile(file, np.uint8)) for file in root.rglob("*.py")}
