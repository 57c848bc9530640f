"""Windows's rules, imitated: text is cp1252, and there is no SIGKILL."""

import builtins
import gc
import io
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher

from link_moe.cli.launching import ending_other_ranks
from link_moe.cli.main import program
from tests.support import RING, write_rows

NAME = "Δ\N{GRINNING FACE}"


@pytest.fixture
def links(tmp_path):
    return write_rows(tmp_path / f"{NAME}.csv", [(f"{NAME}{u}", f"{NAME}{v}") for u, v in RING])


@pytest.fixture
def cp1252(monkeypatch):
    def opened(file, mode="r", buffering=-1, encoding=None, *others, usual=io.open, **named):
        return usual(file, mode, buffering, encoding if "b" in mode else encoding or "cp1252", *others, **named)

    monkeypatch.setattr(io, "text_encoding", lambda encoding, *_: encoding or "cp1252")
    monkeypatch.setattr(io, "open", opened)
    monkeypatch.setattr(builtins, "open", opened)


def test_redirected_output_is_utf_8(links, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    for name in ("set_threshold", "freeze"):
        monkeypatch.setattr(gc, name, lambda *_: None)
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    monkeypatch.setattr(sys, "stderr", err := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    monkeypatch.setattr(sys, "argv", ["link-moe", "fit", "--model", "cn", "--data.source", str(links)])
    assert program() == 0
    assert all(NAME in stream.buffer.getvalue().decode() for stream in (out, err))


def test_configurations_are_written_and_read_as_utf_8(links, cp1252, cli, refusal):
    cli("fit", "--model", "cn", "--data.source", links)
    [saved] = Path().rglob("config.yaml")
    assert NAME in saved.read_text(encoding="utf-8")
    cli("validate", "--config", saved)
    Path("run.yaml").write_text(f"preset: {NAME}", encoding="utf-8-sig")
    assert f"unknown preset '{NAME}'" in refusal("run", links, "--config", "run.yaml")


def test_a_failure_ends_the_other_ranks_without_sigkill(monkeypatch):
    launcher = _SubprocessScriptLauncher(None, 2, 1)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as rank:
        launcher.procs = [rank]
        monkeypatch.delattr(signal, "SIGKILL")
        with pytest.raises(KeyError), ending_other_ranks(SimpleNamespace(strategy=SimpleNamespace(launcher=launcher))):
            raise KeyError
        assert rank.wait() < 0
