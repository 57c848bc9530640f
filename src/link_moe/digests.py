"""Digests of content, which key the caches and reveal damage."""

import hashlib
import json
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
