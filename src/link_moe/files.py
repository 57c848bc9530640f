"""Writing files whole or not at all, and naming the file when reading one fails."""

import filecmp
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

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


@contextmanager
def writing_folder(folder: Path, contents: str, mark: str) -> Iterator[Path]:
    """A draft that becomes `folder` once it is complete. That must be new or empty, or hold the same already.

    `mark` is a file that such contents have. Without it the refusal comes at once, and it is the last to arrive.
    """
    taken = LinkMoeError(f"{folder}: holds something other than {contents}; choose a new or empty folder")
    with changing(folder):
        final = folder.resolve()
        is_empty = not (final.exists() and any(final.iterdir()))
        if not (is_empty or (final / mark).exists()):
            raise taken
        final.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, f".{final.name}.", final.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            yield draft
            if not final.exists():
                draft.rename(final)
            elif is_empty:  # the folder itself stays, since a shell may stand in it
                for path in sorted(draft.iterdir(), key=lambda path: path.name == mark):
                    path.rename(final / path.name)
            else:
                ours, theirs = (sorted(each.relative_to(top) for each in top.rglob("*")) for top in (draft, final))
                files = [name for name in ours if (draft / name).is_file()]
                if ours != theirs or filecmp.cmpfiles(draft, final, files, shallow=False)[0] != files:
                    raise taken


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
