"""Named arrays in an `.npz` file, of which the large ones can be mapped into memory."""

import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZipFile, ZipInfo

import numpy as np

from link_moe.files import reading, writing

CAN_MAP = os.name != "nt"  # Windows can neither replace nor delete a file that is mapped
MAPPED_ABOVE = 2**24  # bytes
_HEADER_BYTES = 30 + 20 + 4  # before a member's data: the fixed part, the zip64 field, and the padding's own head
_PADDING_FIELD = 0x4D4C  # readers pass over an extra field that they do not know
_may_map = ContextVar("may_map", default=False)


@contextmanager
def mapping_large_arrays() -> Iterator[None]:
    """For one command, whose processes then share the pages.

    A mapped array follows its file, so a run that stays loaded would change if another were copied over its folder.
    """
    token = _may_map.set(CAN_MAP)
    try:
        yield
    finally:
        _may_map.reset(token)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Save NumPy arrays and plain scalars by name, leaving out those that are None.

    It is an ordinary `.npz`, but for padding that aligns each array, so that it can be mapped.
    """
    with writing(path) as file, ZipFile(file, "w") as archive:
        for name in [name for name, value in arrays.items() if value is not None]:
            member = ZipInfo(f"{name}.npy")
            member.extra = _padding(file.tell(), member.filename)
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(arrays[name]), allow_pickle=False)


def read_arrays(path: Path) -> dict[str, Any]:
    """Writing to a mapped array never reaches the file."""
    arrays = {}
    with reading(path, "NumPy arrays"), path.open("rb") as file, ZipFile(file) as archive:
        for member in archive.infolist():
            with archive.open(member) as stream:
                is_aligned = member.extra.endswith(_padding(member.header_offset, member.filename))
                if _may_map.get() and is_aligned and member.file_size > MAPPED_ABOVE:
                    array = _mapped(file, member)
                else:
                    array = np.lib.format.read_array(stream, allow_pickle=False)
            arrays[member.filename.removesuffix(".npy")] = array if array.ndim else array.item()
    return arrays


def _padding(offset: int, name: str) -> bytes:
    """The extra field for a member of a zip file that starts there."""
    size = -(offset + _HEADER_BYTES + len(name)) % np.lib.format.ARRAY_ALIGN
    return struct.pack("<HH", _PADDING_FIELD, size) + bytes(size)


def _mapped(file: BinaryIO, member: ZipInfo) -> np.ndarray:
    start = member.header_offset + _HEADER_BYTES + len(member.filename)
    file.seek(start + -start % np.lib.format.ARRAY_ALIGN)
    np.lib.format.read_magic(file)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects")
    return np.asarray(np.memmap(file, dtype, "c", file.tell(), shape, "F" if is_fortran else "C"))
