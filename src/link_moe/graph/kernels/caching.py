"""Compiling kernels, with a cache on disk that is named after all the source that they hold.

A kernel holds the code and the constants that it imports, but Numba checks only the kernel's own file. So a
kernel may read from this folder and from its own, and a change to either compiles it again.
"""

import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache

from link_moe.digests import digest

log = logging.getLogger(__name__)


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with these options, for a kernel that releases the GIL."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, **options)(function)
        try:
            dispatcher._cache = _KernelCache(function)  # Numba's public way, a locator, would apply to all its users
        except RuntimeError:
            _warn_once_of_no_folder()
        return dispatcher

    return decorate


class _NamedAfterSource(CompileResultCacheImpl):
    """Under its old name, old code would be loaded between the writing of Numba's index and of the new code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.source = _source_digest(Path(inspect.getfile(function)).parent)
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return super().get_filename_base(f"{self.source}-{fullname}", abiflags)


class _KernelCache(FunctionCache):
    _impl_class = _NamedAfterSource

    def save_overload(self, signature: Any, code: Any) -> None:
        with suppress(OSError):  # on a full disk the kernel still runs
            super().save_overload(signature, code)
            for file in Path(self.cache_path).glob("*.nb[ci]"):  # Numba keeps a folder for each folder of source
                if not file.name.startswith(self._impl.source):
                    file.unlink()


@cache
def _source_digest(own_folder: Path) -> str:
    files = sorted({*own_folder.glob("[!.]*.py"), *Path(__file__).parent.glob("[!.]*.py")})
    return digest(*(np.fromfile(file, np.uint8) for file in files))[:12]


@cache
def _warn_once_of_no_folder() -> None:
    log.warning("Numba finds no folder for its cache, so kernels compile on every start; set $NUMBA_CACHE_DIR to one")
