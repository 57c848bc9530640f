"""Writing results in the format that the file's suffix names: a table, or a graph for Cytoscape or Gephi."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError
from link_moe.files import writing
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import IN_GRAPH, NodeIds
from link_moe.io.formats import FORMATS, PACKINGS, STANDARD_STREAM, suffixes

GRAPH_FORMATS = ("graphml", "gexf")
NOT_IN_XML = "\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff"

_EXCEL_ROWS, _EXCEL_CHARACTERS = 1_048_576, 32_767
_NOT_IN_A_CELL = re.compile(f"[\r{NOT_IN_XML}]")
_EXCEL_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # Excel shows `_x0041_` as `A`
_FORMULA = re.compile(r"[=\t\r]|[-+@](?![\w.]*\Z)")


def output_format(out: str | None, graphs: bool = False) -> str:
    """A name that promises another format is refused, so ask before any long work."""
    suffix, packing = suffixes(Path(out or "").name)
    found = "tsv" if suffix == "tsv" else FORMATS.get(suffix, "csv")
    is_text = found in ("csv", "tsv", "jsonl", "json") and suffix not in ("xls", "ods", "cyjs") and packing != "zip"
    if is_text or (not packing and suffix != "xlsm" and found in ("xlsx", "parquet", *GRAPH_FORMATS * graphs)):
        return found
    choices = ".csv, .tsv, .csv.gz, .jsonl, .xlsx" + ", .graphml, .gexf" * graphs
    raise LinkMoeError(f"{out}: that format is not written; end the name in {choices} or .parquet")


def is_streamed(out: str | None) -> bool:
    """Whether it is written piece by piece."""
    return output_format(out, graphs=True) in ("csv", "tsv", "jsonl")


def write_table(table: pd.DataFrame, out: str | None) -> None:
    """CSV on standard output, or a file, which is CSV unless its suffix names another format."""
    if is_streamed(out):
        return write_pieces([as_piece(table, True, out)], out)
    if (kind := output_format(out)) == "xlsx":
        _require_fit_for_excel(table, str(out))
    with writing(Path(str(out))) as file:
        if kind == "xlsx":
            _write_excel(table, file)
        else:
            file.write(table.to_parquet(index=False) if kind == "parquet" else _packed(_as_json(table, kind), str(out)))
    return None


def as_piece(rows: pd.DataFrame, are_first: bool, out: str | None) -> bytes:
    """For `write_pieces`. Each of the packings reads several streams as one."""
    kind = output_format(out)
    separator = "\t" if kind == "tsv" else ","
    return _packed(
        _as_json(rows, kind) if kind == "jsonl" else as_delimited(rows, separator, header=are_first), out or ""
    )


def write_pieces(pieces: Iterable[bytes], out: str | None) -> None:
    """Of one table. Nothing is opened until the first has come."""
    pieces, is_file = iter(pieces), out is not None and out != STANDARD_STREAM
    first = next(pieces)
    sys.stdout.flush()
    with writing(Path(str(out))) if is_file else nullcontext(sys.stdout.buffer) as file:
        for piece in chain([first], pieces):
            file.write(piece)
            file.flush()


def _packed(text: bytes, out: str) -> bytes:
    packing = suffixes(Path(out).name)[1]
    return PACKINGS[packing].compress(text, **{"mtime": 0} if packing == "gz" else {}) if packing else text


def as_delimited(table: pd.DataFrame, separator: str = ",", **options: Any) -> bytes:
    """An apostrophe keeps a spreadsheet from running a text as a formula."""
    table, has_return = table.rename(columns=_guarded), False
    for name in table.select_dtypes(exclude=["number", "bool"]):
        codes, cells = pd.factorize(table[name])
        table[name] = np.array([*map(_guarded, cells.tolist()), None], dtype=object)[codes]
        has_return |= any("\r" in str(cell) for cell in cells.tolist())
    # The csv module quotes only the line breaks that it writes itself.
    quoting = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    return table.to_csv(index=False, sep=separator, lineterminator="\n", quoting=quoting, **options).encode(
        errors="replace"
    )


def _guarded(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguarded(cells: np.ndarray, known: np.ndarray, origin: str) -> np.ndarray:
    """Cells of our own CSV as the `known` names that they stand for."""
    guarded = {cell for cell in cells.tolist() if cell.startswith("'") and _FORMULA.match(cell, 1)}
    names = set(known.tolist()) if guarded else set()
    for cell in sorted(cell for cell in guarded & names if cell[1:] in names)[:1]:
        raise LinkMoeError(f"{origin}: {cell!r} may be that name or {cell[1:]!r}; give the pairs as Parquet or .jsonl")
    return np.array([cell[1:] if cell in guarded and cell[1:] in names else cell for cell in cells], dtype=object)


def records_of(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Plain values at full precision, with None for what is missing or infinite."""
    return table.astype(object).where(table.notna() & ~table.isin([np.inf, -np.inf]), None).to_dict("records")


def _as_json(table: pd.DataFrame, kind: str) -> bytes:
    lines = [json.dumps(record) for record in records_of(table)]
    return ("[" + ",\n".join(lines) + "]\n" if kind == "json" else "".join(f"{line}\n" for line in lines)).encode()


def _require_fit_for_excel(table: pd.DataFrame, out: str) -> None:
    if len(table) >= _EXCEL_ROWS:
        raise LinkMoeError(
            f"{out}: {len(table):,} rows are more than the {_EXCEL_ROWS - 1:,} that Excel holds; write a .csv"
        )
    for name, column in table.select_dtypes(exclude="number").items():
        for row, text in enumerate(map(str, column), 2):
            if len(text.encode("utf-16-le", "surrogatepass")) > 2 * _EXCEL_CHARACTERS:
                fault = f"more than {_EXCEL_CHARACTERS:,} characters"
            elif found := _NOT_IN_A_CELL.search(text):
                fault = f"the character {found[0]!r}"
            else:
                continue
            raise LinkMoeError(f"{out}, row {row}, column {name!r}: an Excel cell cannot hold {fault}; write a .csv")


def _write_excel(table: pd.DataFrame, file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("links")
    sheet.freeze_panes = "A2"

    def cell(value: Any) -> Any:
        if pd.isna(value) is True:
            return None
        if pd.api.types.is_number(value) and math.isfinite(value):
            return value
        text = WriteOnlyCell(sheet, _EXCEL_ESCAPE.sub("_x005F_", str(value)))
        text.data_type = "s"  # openpyxl takes `=cmd()` for a formula and `#N/A` for an error
        text.quotePrefix = True  # and so would Excel, once the cell is edited
        return text

    sheet.append([cell(str(name)) for name in table.columns])
    for row in table.itertuples(index=False):
        sheet.append([cell(value) for value in row])
    book.save(file)


def write_graph(new_links: pd.DataFrame, known: Graph, nodes: NodeIds, out: str) -> None:
    """Each edge's `status` is `new` or `known`. A new one has the columns of its row."""
    import networkx as nx

    ids = new_links[["source", "target"]]
    ends = nodes.find(
        (ids.add(IN_GRAPH + new_links[nodes.graph_column], axis=0) if nodes.graph_column else ids).to_numpy(object)
    )
    shown, links = np.unique(ends), known.links.array()
    links = links[np.isin(links[:, :2], shown).all(axis=1)]
    keys = nodes.ids.copy()
    if nodes.side is not None and len(set(keys[shown])) < len(shown):  # a file has one kind of id
        keys = np.where(nodes.side, "target:", "source:").astype(object) + keys
    relations = [{"relation": name} for name in nodes.relations]
    for text in (*keys[shown], *nodes.relations, *new_links.select_dtypes(exclude="number").to_numpy().flat):
        if found := re.search(f"[{NOT_IN_XML}]", str(text)):
            raise LinkMoeError(f"{out}: XML cannot hold the character {found[0]!r} of {text!r}; write a .csv")

    graph: Any = nx.MultiDiGraph() if relations else nx.DiGraph() if known.directed else nx.Graph()
    for node in shown:
        side = {} if nodes.side is None else {"bipartite": int(nodes.side[node])}
        graph.add_node(keys[node], label=nodes.ids[node], **side)
    for source, target, *relation in links:
        graph.add_edge(keys[source], keys[target], status="known", **(relations[relation[0]] if relation else {}))
    rows = records_of(new_links.drop(columns=["source", "target"]))
    for (source, target), row in reversed(list(zip(ends, rows, strict=True))):  # a pair on two lists keeps its first
        graph.add_edge(
            keys[source], keys[target], status="new", **{k: v for k, v in row.items() if v not in (None, "")}
        )
    for number, (*_, attributes) in enumerate(graph.edges(data=True)):
        attributes["id"] = f"e{number}"  # NetworkX would give every edge of a multigraph the id 0
    with writing(Path(out)) as file:
        if output_format(out, graphs=True) == "gexf":
            nx.write_gexf(graph, file)
        else:
            nx.write_graphml_xml(graph, file, edge_id_from_attribute="id")


def scored_columns(nodes: NodeIds, pairs: Pairs, scores: np.ndarray) -> dict[str, Any]:
    """What every table of results starts with: `source`, `target`, `score` and any `relation` or graph."""
    source, target = pairs.ends()
    ids, graphs = nodes.within_graphs if nodes.graph_column else (nodes.ids, nodes.ids)
    columns = {"source": ids[source], "target": ids[target], "score": scores}
    columns |= {nodes.graph_column: graphs[source]} if nodes.graph_column else {}
    return columns if pairs.relation is None else columns | {"relation": nodes.relations[pairs.relation.numpy()]}
