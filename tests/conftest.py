import shutil
import sys

import pytest
import torch

import link_moe
from link_moe.cli.main import main
from tests.support import LEARNED, RING, communities, quick, write_rows, write_split_folder

# Importing ogb would otherwise start a thread that looks for a newer version online.
sys.modules["outdated"] = None


def pytest_collection_modifyitems(items):
    """Files with a slow test start first, or one worker would still be in them after the others end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(autouse=True, scope="session")
def without_lightning_plugins():
    """Every new trainer would read all the installed packages' entry points, in search of callbacks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lightning.pytorch.trainer.connectors.callback_connector._load_external_callbacks", lambda _: [])
        yield


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LINK_MOE_DATA", raising=False)
    torch.manual_seed(0)


@pytest.fixture
def ring_file(tmp_path):
    return write_rows(tmp_path / "ring.csv", RING)


@pytest.fixture(scope="session")
def split_folder(tmp_path_factory):
    return write_split_folder(tmp_path_factory.mktemp("data") / "groups", *communities())


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, split_folder):
    """Every learned expert and one heuristic, briefly trained. Tests that change it take `run_copy`."""
    out = tmp_path_factory.mktemp("runs") / "groups"
    link_moe.fit(split_folder, out=out, **quick(*LEARNED, "aa"))
    return out


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "copy")


@pytest.fixture
def cli(capsys):
    """Runs a command that must succeed, in this process, and returns what it printed."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed

    return run


@pytest.fixture
def refusal(capsys):
    """Runs a command that must be refused, and returns the line that says why."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert (status, printed.out) == (2, "")
        [line] = [line for line in printed.err.splitlines() if line.startswith("link-moe: error: ")]
        assert printed.err.endswith(f"{line}\n")
        return line

    return run
