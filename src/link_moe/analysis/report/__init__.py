"""One HTML page that says how good a run's mixture is, and why."""

from pathlib import Path

from link_moe.analysis.report.page import render
from link_moe.analysis.stored_run import StoredRun
from link_moe.errors import LinkMoeError
from link_moe.files import changing, writing


def write_report(run: str | Path, out: str | Path | None = None) -> Path:
    """Write the report of a finished run to the file or folder `out`, by default its own folder, and return that path.

    The page holds its own pictures, runs no script and opens offline. Nothing is trained.
    """
    path = Path(run, "report.html") if out is None else Path(out)
    if path.is_dir() or str(out).endswith("/"):
        path /= "report.html"
    with changing(path):
        if path.is_file() and path.resolve().suffix.lower() not in (".html", ".htm"):
            raise LinkMoeError(f"{path}: the report replaces only an .html file; choose another --out")
    page = render(StoredRun(run))
    with writing(path) as file:
        file.write(page.encode())
    return path
