"""The routes. None of them changes anything."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from fastapi import FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr

from link_moe.errors import LinkMoeError, flags_spelled
from link_moe.io.output import as_delimited, records_of
from link_moe.server.answers import UnknownNodeError
from link_moe.server.live import Live

_STATIC = Path(__file__).with_name("static")
_MOST_PAIRS, _MOST_ROWS = 10_000, 1000

Text = Annotated[StrictStr, Field(min_length=1)]  # a constraint also refuses what is not Unicode
Id = Annotated[str, Query(description="A node's id.")]
Relation = Annotated[str | None, Query(description="For typed links.")]


class Scoring(BaseModel):
    model_config = ConfigDict(extra="forbid")

    pairs: list[list[Text | StrictInt]] = Field(
        max_length=_MOST_PAIRS,
        description="Each is a source, a target, and any relation or graph.",
        examples=[[["a", "b"]]],
    )
    expert: Text | None = Field(None, description="One expert or heuristic in place of the mixture.")
    details: bool = Field(False, description="Add each expert's logit and weight.")


class Links(BaseModel):
    links: list[dict[str, Any]] = Field(description="The rows of the command's CSV.")


def app_for(live: Live) -> FastAPI:
    # FastAPI's own pages of docs load their scripts from another host.
    app = FastAPI(title="link-moe", version=version("link-moe"), docs_url=None, redoc_url=None)
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.get("/", include_in_schema=False)
    async def explorer() -> Response:
        return FileResponse(_STATIC / "explorer.html")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return FileResponse(_STATIC / "docs.html")

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Whether the server answers, and how many states of the run it has loaded."""
        return {"status": "ok", "loads": live.loads}

    @app.get("/nodes")
    def nodes(
        q: Annotated[str, Query(description="Part of an id, in any letter case.")] = "",
        top: Annotated[int, Query(ge=1, le=100)] = 10,
    ) -> dict[str, Any]:
        """Search for nodes."""
        return {"nodes": live.answers.search(q, top)}

    @app.get("/recommend", response_model=Links)
    def recommend(
        node: Id,
        top: Annotated[int, Query(ge=1, le=_MOST_ROWS)] = 10,
        relation: Relation = None,
        side: Annotated[Literal["source", "target"], Query(description="For an id that both sides have.")] = "source",
        format: Literal["json", "csv"] = "json",
    ) -> Response:
        """One node's likeliest new links."""
        with flags_spelled(_as_parameter):
            table = live.answers.recommend(node, top, relation, side == "target")
        return Response(as_delimited(table), media_type="text/csv") if format == "csv" else _links(table)

    @app.post("/score", response_model=Links)
    def score(asked: Scoring) -> Response:
        """Score pairs."""
        with flags_spelled(_as_parameter):
            return _links(live.answers.score(asked.pairs, asked.expert, asked.details))

    @app.get("/explain")
    def explain(source: Id, target: Id, relation: Relation = None) -> dict[str, Any]:
        """The reasons for one pair."""
        with flags_spelled(_as_parameter):
            return live.answers.explain(source, target, relation)

    @app.exception_handler(LinkMoeError)
    async def refused(request: Request, error: LinkMoeError) -> Response:
        return _refusal(str(error), 404 if isinstance(error, UnknownNodeError) else 400)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return _refusal(f"{'.'.join(map(str, first['loc']))}: {first['msg']}", 422)

    return app


def _as_parameter(name: str, value: str | None) -> str:
    return f"`{name}`" + (f" {value}" if value else "")


def _links(table: pd.DataFrame) -> Response:
    return JSONResponse({"links": records_of(table)})


def _refusal(cause: str, status: int) -> Response:
    return JSONResponse({"detail": cause.encode(errors="replace").decode()}, status)
