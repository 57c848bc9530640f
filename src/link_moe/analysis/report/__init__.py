"""One HTML page that says how good a run's mixture is, and why."""

from pathlib import Path

from link_moe.analysis.report.page import render
from link_moe.analysis.stored_run import StoredRun
from link_moe.files import writing


def write_report(run: str | Path, out: str | Path | None = None) -> Path:
    """Write the report of a finished run to `out`, by default `report.html` in its folder, and return that path.

    The page holds its own pictures, runs no script and opens offline. Nothing is trained.
    """
    page, path = render(StoredRun(run)), Path(run, "report.html") if out is None else Path(out)
    with writing(path) as file:
        file.write(page.encode())
    return path
