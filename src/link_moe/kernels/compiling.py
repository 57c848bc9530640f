"""What every kernel is made with: compiling and its cache, threads, prefetching and random bits.

A kernel holds the code and the constants that it imports, but Numba checks only the kernel's own file. So the
cache is named after all the source in this folder and in the kernel's own, and a change to either compiles it again.
"""

import inspect
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic, register_jitable

from link_moe.digests import digest
from link_moe.graph import Pairs

log = logging.getLogger(__name__)

Rows = tuple[np.ndarray, np.ndarray]  # `indptr` and `indices`
Ends = tuple[np.ndarray, np.ndarray]  # of pairs
_LEAST_FOR_A_THREAD = 32


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with these options, for a kernel that releases the GIL."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **options)(function)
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

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first loads all that it could compile, which takes half a second. Stored code needs only this."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            if (found := self._load_overload(signature, context)) is not None:
                return found
        _tell_of_compiling(Path(inspect.getfile(self._py_func)).stem)
        return None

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
def _tell_of_compiling(module: str) -> None:
    log.info("compiling the kernels of %s, which happens once after an install", module)


@cache
def _warn_once_of_no_folder() -> None:
    log.warning("Numba finds no folder for its cache, so kernels compile on every start; set $NUMBA_CACHE_DIR to one")


kernel = compiled(error_model="numpy")
# Only other kernels call it, so it needs no wrapper for Python, which takes longer to compile than most of them.
inner_kernel = register_jitable(error_model="numpy")
summing_kernel = compiled(error_model="numpy", fastmath={"reassoc"})  # adds in SIMD lanes


def workers_for(size: int) -> int:
    """Torch's number of threads, or fewer for so few items that starting one would cost more than it saves."""
    return min(torch.get_num_threads(), 1 + size // _LEAST_FOR_A_THREAD)


def in_parallel(work: Callable[..., None], size: int, *arguments: Any) -> None:
    """Run `work(worker, workers, *arguments)` once on each of the threads that share `size` items.

    Plain threads over kernels that release the GIL compile several times faster than `prange`, survive
    a fork, and start no second OpenMP pool to spin beside torch's.
    """
    if (workers := workers_for(size)) == 1:
        work(0, 1, *arguments)
        return
    with ThreadPoolExecutor(workers) as pool:
        others = [pool.submit(work, worker, workers, *arguments) for worker in range(1, workers)]
        work(0, workers, *arguments)
        for other in others:
            other.result()


def for_each_worker(row: np.ndarray, size: int) -> np.ndarray:
    """A fresh row, for each thread. NumPy asks for large pages and Numba does not, which tells on scattered reads."""
    workers = workers_for(size)
    return row[None] if workers == 1 else np.tile(row, (workers, 1))


def runs_within(sizes: np.ndarray, limit: int = 2**22) -> list[np.ndarray]:
    """The indices of `sizes`, cut into runs that each add up to at most `limit` and one item more."""
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff((sizes.cumsum() - sizes) // limit)) + 1)


def checked_ends(pairs: Pairs, num_nodes: int, num_targets: int | None = None) -> Ends:
    """Kernels check no bounds, so every index passes through here first."""
    source, target = pairs.ends()
    for end, count in ((source, num_nodes), (target, num_nodes if num_targets is None else num_targets)):
        if len(pairs) and end.view(np.uint64).max() >= count:  # -1 wraps around
            raise IndexError(f"A pair names a node outside the {count} of the graph.")
    return source, target


@intrinsic
def prefetch(typing_context: Any, array: Any, place: Any) -> Any:
    """Start to load `array[place]` into the cache. Only a hint, so a place past the end does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, word = context.make_array(array)(context, builder, arguments[0]).data, ir.IntType(32)
        address = builder.gep(data, [context.cast(builder, arguments[1], place, numba.intp)])
        hint_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, hint_type, "llvm.prefetch.p0")
        # To read, into every level of the cache, as data.
        builder.call(hint, [builder.bitcast(address, cgutils.voidptr_t), word(0), word(3), word(1)])
        return context.get_dummy_value()

    return numba.void(array, place), generate


@inner_kernel
def prefetch_rows(indptr: np.ndarray, indices: np.ndarray, nodes: np.ndarray) -> None:
    """The start of each node's row."""
    for node in nodes:
        start = np.uint64(indptr[np.uint32(node)])
        prefetch(indices, start)
        prefetch(indices, start + np.uint64(16))


@kernel
def scramble(number: int) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea & Flood 2014). Saved runs depend on its values."""
    bits = (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def uniform(number: int) -> float:
    """In [0, 1)."""
    return float(scramble(number) >> np.uint64(11)) / 2.0**53


@kernel
def fill_dropout_mask(mask: np.ndarray, p: float, seed: int) -> None:
    """0 with the chance `p`, else 1 / (1 - p). MurmurHash3's 32-bit finaliser, since it runs in vector lanes."""
    start, stride = np.uint32(seed), np.uint32(seed >> 32) | np.uint32(1)
    limit, kept = np.uint32(p * 2**32), np.float32(1 / (1 - p))
    for place in range(len(mask)):
        bits = np.uint32(start + np.uint32(place) * stride)
        bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
        bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
        mask[place] = kept if np.uint32(bits ^ (bits >> np.uint32(16))) >= limit else np.float32(0)


def drawn_seed() -> int:
    """From torch's random state, so that one seed governs NumPy's and the kernels' draws too."""
    return int(torch.randint(2**62, ()))
