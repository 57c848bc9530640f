"""A mock of the W&B server on loopback: as much of it as the real client needs, and requests that it refuses."""

import gzip
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

ENTITY = {"id": "team", "name": "team"}
PROJECT = {"id": "links", "internalId": "links", "name": "links", "entity": ENTITY}
_LAST_PAGE = {"hasNextPage": False, "endCursor": None}


@dataclass
class Run:
    name: str = ""
    group: str = ""
    state: str = "running"
    config: str = "{}"
    summary: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    deleted: bool = False


class Server(ThreadingHTTPServer):
    """`refuses(request, body)` gives the status to fail with. A request is a GraphQL operation's name, or a path."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.artifacts, self.uploads = {}, {}, {}
        self.refuses = lambda request, body: None
        self.lock = threading.Lock()

    def named(self, name):
        return [run for run in self.runs.values() if run.name == name and not run.deleted]

    def answer(self, path, body):
        asked = json.loads(body) if path == "/graphql" else None
        request = re.search(r"(?:query|mutation)\s+(\w+)", asked["query"])[1] if asked else path
        if status := self.refuses(request, body):
            return status, {"errors": [{"message": "refused"}]}
        if asked:
            given = asked.get("variables") or {}
            if request == "UpsertBucket" and self.runs.get(given.get("name"), Run()).deleted:
                return 409, {"errors": [{"message": f"run {given['name']} was previously created and deleted"}]}
            return 200, {"data": getattr(self, request, lambda **_: {})(**given.get("input", given))}
        if path.endswith("/file_stream"):
            self._stream(self.runs[path.split("/")[-2]], json.loads(body))
        else:
            self.uploads[path] = len(body)
        return 200, {}

    def _stream(self, run, sent):
        for name, chunk in sent.get("files", {}).items():
            start, lines = chunk["offset"], chunk["content"]
            if name == "wandb-history.jsonl":
                run.history[start : start + len(lines)] = map(json.loads, lines)
            elif name == "wandb-summary.json":
                run.summary = json.loads(lines[-1])
        if sent.get("complete"):
            run.state = "failed" if sent.get("exitcode") else "finished"

    def _described(self, key):
        run = self.runs.get(key)
        if run is None or run.deleted:
            return None
        found = {"id": key, "name": key, "displayName": run.name, "state": run.state, "config": run.config}
        found |= {"summaryMetrics": json.dumps(run.summary), "wandbConfig": '{"t": {}}', "project": PROJECT}
        found |= {"historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]), "eventsTail": "[]"}
        return found | {"historyLineCount": len(run.history), "logLineCount": 0, "eventsLineCount": 0}

    # The GraphQL operations, by the client's names.

    def Viewer(self, **_):
        return {"viewer": {"id": "user", "entity": "team", "username": "user", "flags": "{}", "teams": {"edges": []}}}

    GetDefaultEntity = GetViewer = Viewer

    def UpsertBucket(self, name=None, id=None, **given):
        run = self.runs.setdefault(key := name or id, Run())
        run.name, run.group = given.get("displayName") or run.name, given.get("groupName") or run.group
        run.config = given.get("config") or run.config
        return {"upsertBucket": {"bucket": self._described(key)}}

    def RunResumeStatus(self, name, **_):
        return {"model": PROJECT | {"bucket": self._described(name)}}

    def Run(self, name, **_):
        return {"project": {"run": self._described(name)}}

    def CreateRunFiles(self, run, files, **_):
        places = [{"name": name, "uploadUrl": f"{self.url}/run/{run}/{name}"} for name in files]
        return {"createRunFiles": {"runID": run, "uploadHeaders": [], "files": places}}

    def RunFiles(self, name, fileNames, **_):
        sizes = {file: self.uploads.get(f"/run/{name}/{file}", 0) for file in fileNames}
        edges = [{"node": {"id": file, "name": file, "sizeBytes": size}} for file, size in sizes.items()]
        return {"project": {"run": {"fileCount": len(edges), "files": {"edges": edges, "pageInfo": _LAST_PAGE}}}}

    def ArtifactType(self, **_):
        return {"project": None}

    def CreateArtifact(self, artifactCollectionName, artifactTypeName, digest, **_):
        key = f"{artifactCollectionName}-{digest}"
        new = {"id": key, "state": "PENDING", "digest": digest, "versionIndex": 0, "tags": []}
        new |= {"artifactSequence": {"name": artifactCollectionName, "project": PROJECT}}
        new |= {"artifactType": {"name": artifactTypeName}, "size": 0, "fileCount": 0, "createdAt": "2025-01-01"}
        new |= {"ttlDurationSeconds": 0, "ttlIsInherited": False}
        new |= dict.fromkeys(["description", "metadata", "historyStep", "commitHash", "updatedAt"])
        return {"createArtifact": {"artifact": self.artifacts.setdefault(key, new)}}

    def CreateArtifactManifest(self, artifactID, **_):
        file = {"id": artifactID, "uploadUrl": f"{self.url}/manifest/{artifactID}", "uploadHeaders": []}
        return {"createArtifactManifest": {"artifactManifest": {"id": artifactID, "file": file}}}

    def UpdateArtifactManifest(self, artifactManifestID, **_):
        return {"updateArtifactManifest": self.CreateArtifactManifest(artifactManifestID)["createArtifactManifest"]}

    def CreateArtifactFiles(self, artifactFiles, **_):
        places = [
            (file["artifactID"], f"{self.url}/artifact/{file['artifactID']}/{file['name']}") for file in artifactFiles
        ]
        edges = [{"node": {"uploadUrl": url, "uploadHeaders": [], "artifact": {"id": key}}} for key, url in places]
        return {"createArtifactFiles": {"files": {"edges": edges}}}

    def CommitArtifact(self, artifactID):
        self.artifacts[artifactID]["state"] = "COMMITTED"
        return {"commitArtifact": {"artifact": self.artifacts[artifactID]}}

    def ArtifactByID(self, id, **_):
        return {"artifact": self.artifacts[id]}

    def ArtifactMembershipByName(self, name, **_):
        """Only a committed artifact has a version to be named by."""
        member = None
        for each in self.artifacts.values():
            if (f"{each['artifactSequence']['name']}:latest", each["state"]) == (name, "COMMITTED"):
                collection = each["artifactSequence"] | {"__typename": "ArtifactSequence"}
                member = each | {"artifactCollection": collection, "artifact": each}
        return {"project": {"artifactCollectionMembership": member}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        with self.server.lock:
            status, answer = self.server.answer(unquote(self.path), body)
        text = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
