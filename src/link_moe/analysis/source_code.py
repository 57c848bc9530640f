"""Digests of the code behind a result, so that an edited method is measured again."""

import inspect
from functools import cache
from pathlib import Path

import numpy as np

from link_moe.digests import digest

_PACKAGE = Path(__file__).parents[1]
MEASURING = ("tasks/metrics.py", "analysis/intervals.py")
COMBINING = (
    *MEASURING,
    *("paper/baselines.py", "paper/gate.py", "gate/data.py", "gate/inputs.py"),
    *("nn/layers.py", "nn/losses.py", "training/trainer.py"),
)


def package_digest() -> str:
    return digest(_files())


def source_digest(files: tuple[str, ...], *classes: type) -> str:
    """Of these files of the package, and of those in it that define the classes and their bases."""
    own = {base for each in classes for base in each.__mro__ if base.__module__.startswith("link_moe.")}
    names = {*files, *(Path(inspect.getfile(base)).relative_to(_PACKAGE).as_posix() for base in own)}
    return digest({name: content for name, content in _files().items() if name in names})


@cache  # read once: an edit made while a benchmark runs is not the code that it runs
def _files() -> dict[str, str]:
    return {
        file.relative_to(_PACKAGE).as_posix(): digest(np.fromfile(file, np.uint8)) for file in _PACKAGE.rglob("*.py")
    }
