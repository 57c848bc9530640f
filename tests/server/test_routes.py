import io
import socket

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import link_moe
from link_moe.server.app import app_for
from link_moe.server.guard import MOST_BYTES, Guard
from link_moe.server.live import Live
from tests.server.conftest import GRAPH, ODD
from tests.support import write_rows

TOKEN = "sixteen letters."


def client_of(live, token=None, **more):
    return TestClient(Guard(app_for(live), token, ["localhost", "links.test"], **more), "http://localhost")


@pytest.fixture(scope="module")
def live(odd_run):
    return Live.following(str(odd_run))


@pytest.fixture
def client(live):
    return client_of(live)


def test_the_answers_are_those_of_python(client, odd_run):
    mixture = link_moe.load(odd_run)
    expected = mixture.recommend(for_nodes=ODD, per_node=5)
    listed = pd.DataFrame(client.get("/recommend", params={"node": ODD, "top": 5}).json()["links"])
    pd.testing.assert_frame_equal(listed, expected, check_dtype=False)
    pairs = expected[["source", "target"]].to_numpy().tolist()
    scored = pd.DataFrame(client.post("/score", json={"pairs": pairs, "details": True}).json()["links"])
    pd.testing.assert_frame_equal(scored, mixture.score(pairs, details=True), check_dtype=False)
    why = client.get("/explain", params={"source": ODD, "target": pairs[0][1]}).json()
    assert why == mixture.explain(*pairs[0]).to_dict()


def test_the_csv_is_the_commands(client, odd_run, cli):
    found = client.get("/recommend", params={"node": "=1+1", "format": "csv"}).text
    assert found == cli("recommend", odd_run, "--for", "=1+1").out
    assert len(pd.read_csv(io.StringIO(found))) == 10


def test_search_ignores_case_and_reads_no_pattern(client):
    def found(text):
        return client.get("/nodes", params={"q": text, "top": 100}).json()["nodes"]

    assert {node["id"]: node["links"] for node in found("P5")} == dict(GRAPH.degree(f"p5{each}" for each in range(10)))
    assert [node["id"] for node in found("(1)")] == [ODD]
    assert found("p.*") == []


def test_the_routes_are_described_and_only_read(client):
    paths = client.get("/openapi.json").json()["paths"]
    expected = {f"/{name}": ["get"] for name in ("health", "nodes", "recommend", "explain")} | {"/score": ["post"]}
    assert {path: list(methods) for path, methods in paths.items()} == expected


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/recommend?node=nobody", None, 404, "'nobody' is not in the graph"),
        ("/recommend", None, 422, "node"),
        ("/recommend?node=p00&top=0", None, 422, "top"),
        ("/recommend?node=p00&top=1000000", None, 422, "1000"),
        ("/recommend?node=p00&relation=likes", None, 400, "relation"),
        ("/recommend?node=%00%ff", None, 404, "not in the graph"),
        ("/explain?source=p00&target=p00", None, 400, "both ends"),
        ("/nodes?q=" + "a" * 9000, None, 414, "longer"),
        ("/score", b"{", 422, "JSON"),
        ("/score", b'{"pairs": [["p00"]]}', 400, "expected source, target"),
        ("/score", b'{"pairs": [["p00", null]]}', 422, "pairs.0.1"),
        ("/score", b'{"pairs": [["p00", "nobody"]]}', 400, "nobody"),
        ("/score", b'{"pairs": [["p00", "\\ud800"]]}', 422, "pairs.0.1"),
        ("/score", b'{"pairs": [["p00", "p03"]], "expert": "gcn"}', 400, "gcn"),
        ("/score", b" " * (MOST_BYTES + 1), 413, "larger"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_is_answered_with_its_cause(client, path, body, status, cause):
    answer = client.post(path, content=body, headers={"content-type": "application/json"}) if body else client.get(path)
    assert answer.status_code == status
    assert cause in answer.json()["detail"]


def test_no_pairs_give_no_rows(client):
    assert client.post("/score", json={"pairs": []}).json() == {"links": []}


@pytest.mark.parametrize(
    ("host", "status"),
    [("127.0.0.1:8000", 200), ("[::1]:80", 200), ("LINKS.test", 200)]
    + [(host, 400) for host in ("other.test", "localhost.other.test", "other.test@localhost", "192.0.2.1", "[", "")],
)
def test_the_host_header_must_name_the_server(client, host, status):
    assert client.get("/health", headers={"host": host}).status_code == status


def test_with_a_token_no_data_leaves_without_it(live):
    client = client_of(live, TOKEN, any_address=True)
    for path in ("/nodes", "/recommend?node=p00", "/explain?source=p00&target=p59"):
        headers = [{}, {"authorization": "Bearer wrong"}, {"authorization": f"Bearer {TOKEN}"}]
        assert [client.get(path, headers=each).status_code for each in headers] == [401, 401, 200]
    assert client.post("/score", json={"pairs": []}).status_code == 401
    assert [client.get(path).status_code for path in ("/", "/health", "/static/explorer.js")] == [200] * 3


def test_an_update_is_taken_up_and_a_damaged_run_is_not(odd_copy, tmp_path, cli):
    client = client_of(live := Live.following(str(odd_copy)))
    cli("update", odd_copy, "--links", write_rows(tmp_path / "new.csv", [("new", "p20")]))
    assert client.get("/recommend?node=new").status_code == 404
    live.refresh()
    assert client.get("/recommend?node=new").status_code == 200
    (odd_copy / "manifest.json").write_text("{")
    live.refresh()
    assert client.get("/recommend?node=new&top=3").status_code == 200
    assert client.get("/health").json()["loads"] == 2


def test_a_server_that_would_be_unsafe_or_cannot_listen_does_not_start(odd_run, refusal, monkeypatch):
    monkeypatch.delenv("LINK_MOE_TOKEN", raising=False)
    assert "needs a token" in refusal("serve", odd_run, "--host", "0.0.0.0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in refusal("serve", odd_run, "--port", taken.getsockname()[1])
    monkeypatch.setenv("LINK_MOE_TOKEN", "short")
    assert "at least 16" in refusal("serve", odd_run)
