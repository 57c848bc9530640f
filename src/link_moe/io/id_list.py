"""A list of node ids, such as a shortlist."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError
from link_moe.graph.nodes import NodeIds
from link_moe.io import limits
from link_moe.io.cells import as_text
from link_moe.io.formats import file_at
from link_moe.io.header import Expected
from link_moe.io.names import kinds_of, names_ids
from link_moe.io.output import unguarded
from link_moe.io.tables import Table, from_frame, read_table
from link_moe.tasks.dataset import ReadOptions


def read_ids(source: Any, encoding: str, nodes: NodeIds) -> np.ndarray:
    """From a file with an id on each line, from the first column of a table that holds any, or the ids themselves."""
    known = set(nodes.ids.tolist())
    if isinstance(source, str | Path):
        names = [*filter(None, _in_file(source, ReadOptions(encoding=encoding, header=False), known))]
        names = names[any(name not in known and (names_ids(name) or kinds_of([name])[0]) for name in names[:1]) :]
    elif isinstance(source, pd.DataFrame):
        names = _in_table(from_frame(source, "DataFrame"), known)
    elif isinstance(source, Iterable):
        names = [*map(as_text, source)]
    else:
        raise LinkMoeError(f"expected a file of ids or a list of them, not {source!r}")
    return unguarded(np.array([*dict.fromkeys(filter(None, names))], object), nodes.ids, str(source)[:200])


def _in_file(path: str | Path, options: ReadOptions, known: set[str]) -> list[str]:
    file = file_at(path, options)
    if file.format == "csv":  # a space separates nothing here, since many names hold one
        lines = [line.strip() for line in re.split("[\r\n]+", file.text(limits.MOST_TEXT_BYTES))]
        lines = [
            line if line in known else re.sub('^"(.*)"$', lambda found: found[1].replace('""', '"'), line)
            for line in lines
        ]
        if all(line in known or not re.search("[,;|\t]", line) for line in lines):
            return lines
    return _in_table(read_table(file, options, Expected(lambda _: [], ids=pd.Index([*known]), lists_nodes=True)), known)


def _in_table(table: Table, known: set[str]) -> list[str]:
    columns = [table.text(column).tolist() for column in range(table.has_index, len(table.names))]
    if len(table) == 1 and table.cells is not None:
        return [column[0] for column in columns]
    holding = [column for column in columns if not known.isdisjoint(column)] or columns[:1] or [[]]
    return next((column for column in holding if not _numbers_rows(column)), holding[0])


def _numbers_rows(cells: list[str]) -> bool:
    """As pandas and R do when they save a table."""
    numbers = cells[not "".join(cells[:1]).isdecimal() :]
    return any(numbers == [*map(str, range(first, first + len(numbers)))] for first in (0, 1))
