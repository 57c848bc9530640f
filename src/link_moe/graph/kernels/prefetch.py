"""Asking for memory before it is needed. On a large graph a kernel otherwise spends its time waiting."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

from link_moe.graph.kernels.parallel import kernel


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


@kernel
def prefetch_rows(indptr: np.ndarray, indices: np.ndarray, nodes: np.ndarray) -> None:
    """The start of each node's row."""
    for node in nodes:
        start = np.uint64(indptr[np.uint32(node)])
        prefetch(indices, start)
        prefetch(indices, start + np.uint64(16))
