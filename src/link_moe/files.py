"""Writing files whole or not at all, and naming the file when reading one fails."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from link_moe.errors import LinkMoeError, one_line

PARTIAL_SUFFIX = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    with changing(path):
        if path.exists() and not path.is_file():  # a pipe or a device is written to, and a folder refuses
            with path.open("wb") as file:
                yield file
            return
        final = path.resolve()  # a symbolic link stays one
        partial = partial_of(final)
        final.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}{PARTIAL_SUFFIX}")


@contextmanager
def changing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to change `path`, as on a full disk, into a one-line error."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # After a failed write, torch.save raises a RuntimeError as it closes its archive.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise LinkMoeError(f"{path}: cannot be written: {cause.strerror or cause}") from error


@contextmanager
def reading(path: Path | str, kind: str) -> Iterator[None]:
    """Turn any failure to read `path` as a `kind` of file into a one-line error."""
    try:
        yield
    except LinkMoeError:
        raise
    except FileNotFoundError as error:
        raise LinkMoeError(f"{path}: no such file") from error
    except Exception as error:  # decoders raise nearly any type on damaged bytes
        cause = getattr(error, "strerror", None) or one_line(error).split(". ")[0][:120]
        raise LinkMoeError(f"{path}: cannot be read as {kind} ({type(error).__name__}: {cause})") from error


def write_json(path: Path, value: Any) -> None:
    with writing(path) as file:
        file.write(json.dumps(value, indent=2, allow_nan=False).encode() + b"\n")


def read_json(path: Path) -> Any:
    with reading(path, "JSON"):
        return json.loads(path.read_bytes())


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Save NumPy arrays and plain scalars by name, leaving out those that are None."""
    present: dict[str, Any] = {name: value for name, value in arrays.items() if value is not None}
    with writing(path) as file:
        np.savez(file, **present)


def read_arrays(path: Path) -> dict[str, Any]:
    with reading(path, "NumPy arrays"), path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        arrays = {name: archive[name] for name in archive.files}
    return {name: array if array.ndim else array.item() for name, array in arrays.items()}
