"""Which build of PyTorch `make install` asks for."""

import shutil
import subprocess

import pytest

from tests.support import ROOT

MAKE = shutil.which("make")


@pytest.mark.skipif(MAKE is None, reason="needs make")
@pytest.mark.parametrize(
    ("programs", "variables", "expected"),
    [
        ([], {}, "--torch-backend=cpu"),
        (["nvidia-smi"], {}, "--torch-backend=auto"),
        ([], {"TORCH_BACKEND": "cu130"}, "--torch-backend=cu130"),
        ([], {"PIP_FIND_LINKS": "one two"}, "--find-links=one --find-links=two"),
    ],
)
def test_the_build_follows_the_driver_unless_it_is_given(tmp_path, programs, variables, expected):
    for name in programs:
        (tmp_path / name).touch(0o755)
    arguments = [MAKE, "--dry-run", "--always-make", "--directory", ROOT, "bench"]
    done = subprocess.run(arguments, env={"PATH": str(tmp_path)} | variables, capture_output=True, text=True)
    installs = [line for line in done.stdout.splitlines() if "--editable" in line]
    assert [f"/python {expected} --constraint" in line for line in installs] == [True, True]
    assert not done.stderr
