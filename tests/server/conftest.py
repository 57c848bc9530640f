import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import networkx as nx
import pytest

import link_moe
from tests.serving.support import PEOPLE, named_links
from tests.support import quick

ODD = '<img src=x onerror="alert(1)">'
GRAPH = nx.relabel_nodes(PEOPLE, {"p01": ODD, "p02": "=1+1"})


@pytest.fixture(scope="session")
def odd_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "odd"
    link_moe.fit(named_links(GRAPH), out=out, **quick("ra", "ease"))
    return out


@pytest.fixture
def odd_copy(odd_run, tmp_path):
    return shutil.copytree(odd_run, tmp_path / "odd")


@contextmanager
def serving(run, **environment):
    """The address of `link-moe serve` in a process of its own."""
    command = [sys.executable, "-m", "link_moe", "serve", str(run), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            yield next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
        finally:
            process.terminate()
