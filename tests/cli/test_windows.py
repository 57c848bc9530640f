"""Three of Windows's rules, imitated: text is cp1252, there is no SIGKILL, and a file in use stays where it is."""

import builtins
import gc
import io
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher

import link_moe
from link_moe.cli.launching import ending_other_ranks
from link_moe.cli.main import program
from tests.support import RING, quick, write_rows

NAME = "Δ\N{GRINNING FACE}"
BRIEF = ("--options", "{gate: {max_epochs: 1}}")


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


@pytest.fixture
def files_in_use_stay(monkeypatch):
    def guarded(change, paths):
        def checked(*arguments, **named):
            process = psutil.Process()
            used = [Path(each.path) for each in (*process.open_files(), *process.memory_maps())]
            for path in (Path(each).absolute() for each in arguments[:paths]):
                assert not [each for each in used if each.is_relative_to(path) and each.suffix != ".lock"]
            return change(*arguments, **named)

        return checked

    for owner, name, paths in ((os, "replace", 2), (os, "rename", 2), (Path, "unlink", 1), (shutil, "rmtree", 1)):
        monkeypatch.setattr(owner, name, guarded(getattr(owner, name), paths))
    monkeypatch.setattr("link_moe.run.storage.CAN_MAP", False)
    gc.disable()  # a file must not depend on the collector to be closed
    yield
    gc.enable()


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


@pytest.mark.slow
def test_a_run_is_made_and_changed_without_touching_a_file_in_use(links, cp1252, files_in_use_stay, cli):
    cli("run", links, "--out", NAME, "--experts", "cn", *BRIEF)
    for cache in Path(NAME).glob("heuristics/*.npy"):
        cache.write_bytes(cache.read_bytes().replace(b'"model": "', b'"model": "0'))
    cli("run", links, "--out", NAME, "--experts", "cn,aa", *BRIEF)
    assert NAME in cli("recommend", NAME, "--top", 1).out


def test_a_run_without_a_folder_lets_go_of_its_files(links, files_in_use_stay):
    assert len(link_moe.fit(links, **quick("cn")).recommend(top=1)) == 1
