"""Which format a file has, and its content once unpacked."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

from link_moe.errors import LinkMoeError, counted, unknown_name
from link_moe.files import reading
from link_moe.io import limits
from link_moe.tasks.dataset import ReadOptions

STANDARD_STREAM = "-"
PACKINGS: dict[str, Any] = {"gz": gzip, "bz2": bz2, "xz": lzma, "zip": zipfile}
_NAMES = "csv xlsx parquet jsonl matrix mtx adjlist sif graphml gexf gml pajek json turtle ntriples"
FORMATS = {name: name for name in _NAMES.split()} | dict.fromkeys(("tsv", "txt", "edgelist"), "csv")
FORMATS |= {"xlsm": "xlsx", "pq": "parquet", "ndjson": "jsonl", "cyjs": "json", "net": "pajek"}
FORMATS |= {"ttl": "turtle", "nt": "ntriples"}
# Some of these would pass for delimited text, and give a wrong graph.
_NOT_READ = re.compile("xml|dot|gv|gdf|xls|ods|npy|npz|pt|pkl|mat|tar|tgz|zst|7z|rdf|owl|n3|nq|trig|jsonld|feather")
_BESIDE_A_TABLE = re.compile(r"\.|readme|licen[cs]e", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    origin: str
    format: str
    path: Path
    packing: str | None
    encoding: str

    def read(self, most: int) -> bytes:
        with reading(self.origin, "a file"), _opened(self.path, most) as file:
            if self.packing == "zip":
                archive = zipfile.ZipFile(file)
                data = archive.read(_only_member(archive, self.origin, most))
            else:
                data = (PACKINGS[self.packing].open(file) if self.packing else file).read(most + 1)
        limits.require_at_most(most, len(data), "bytes once unpacked", self.origin)
        return data

    def text(self, most: int) -> str:
        data, encoding = self.read(most), self.encoding
        try:
            text = data.decode(encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            line = data[: error.start].decode(encoding, "replace").count("\n") + 1
            cause = f"the file is not {encoding.upper()}; name its encoding with --encoding"
            raise LinkMoeError(f"{self.origin}, line {line}: {cause}") from error
        except (LookupError, ValueError) as error:
            raise LinkMoeError(f"unknown --encoding {encoding!r}; usual ones are utf-8, utf-16 and cp1252") from error
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise LinkMoeError(f"{self.origin}, line {line}: holds a NUL byte; if it is UTF-16, say so with --encoding")
        limits.require_at_most(limits.MOST_ROWS, max(text.count("\n"), text.count("\r")), "lines", self.origin)
        return text


def file_at(source: str | Path, options: ReadOptions) -> File:
    """`--format` gives the format, or else the suffix does. An unknown suffix means delimited text."""
    path = Path(source)
    origin = "standard input" if str(path) == STANDARD_STREAM else str(path)
    suffix, packing = suffixes(path.name)
    if options.format is not None:
        suffix, asked_packing = suffixes(f"name.{options.format.lstrip('.')}")
        if suffix not in FORMATS:
            raise unknown_name("--format", options.format, _NAMES.split())
        packing = asked_packing or packing
    elif packing == "zip":
        with reading(origin, "a zip archive"), _opened(path, limits.MOST_TEXT_BYTES) as file:
            suffix = suffixes(_only_member(zipfile.ZipFile(file), origin, limits.MOST_TEXT_BYTES).filename)[0]
    if _NOT_READ.fullmatch(suffix):
        raise LinkMoeError(f"{origin}: .{suffix} is not read; save it as CSV, or name another format with --format")
    return File(origin, FORMATS.get(suffix, "csv"), path, packing, options.encoding)


def suffixes(name: str) -> tuple[str, str | None]:
    """Of the format and of the packing: `csv` and `gz`."""
    *_, inner, last = ["", "", *name.lower().split(".")[1:]]
    return (inner, last) if last in PACKINGS else (last, None)


def _only_member(archive: zipfile.ZipFile, origin: str, most: int) -> zipfile.ZipInfo:
    files = [each for each in archive.infolist() if not each.is_dir()]
    tables = [each for each in files if not _BESIDE_A_TABLE.match(PurePosixPath(each.filename).name)]
    if len(tables) != 1:
        raise LinkMoeError(f"{origin}: holds {counted(len(tables), 'file')}, not one; unpack it, and name the table")
    limits.require_at_most(most, tables[0].file_size, "bytes once unpacked", origin)
    return tables[0]


def _opened(path: Path, most: int) -> IO[bytes]:
    if str(path) == STANDARD_STREAM:
        return io.BytesIO(_all_of(sys.stdin.buffer))
    limits.require_at_most(most, path.stat().st_size, "bytes", path)
    return path.open("rb")


@lru_cache(maxsize=1)
def _all_of(stream: IO[bytes]) -> bytes:
    """Kept, since a command may read its data once for each seed."""
    return stream.read(limits.MOST_TEXT_BYTES + 1)
