"""Compiled kernels on disk: reused while the source is the same, and never after."""

import ast
import errno
import importlib
import shutil
import sys
from pathlib import Path

import numba
import pytest
from numba.core import caching

from link_moe import kernels

PACKAGE = Path(kernels.__file__).parents[1]
KERNEL = "from release.kernels.compiling import compiled\n{imports}\n@compiled()\ndef {name}():\n    return {value}\n"


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A package whose one kernel adds another file's kernel to a third file's constant."""
    folder = tmp_path / "release"
    (folder / "kernels").mkdir(parents=True)
    shutil.copy(PACKAGE / "kernels" / "compiling.py", folder / "kernels")
    (folder / "kernels" / "inner.py").write_text(KERNEL.format(imports="", name="inner", value=1))
    (folder / "constants.py").write_text("TENS = 10\n")
    imports = "from release.kernels.inner import inner\nfrom release.constants import TENS"
    (folder / "outer.py").write_text(KERNEL.format(imports=imports, name="outer", value="inner() + TENS"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return folder


def imported_anew():
    for name in [name for name in sys.modules if name.partition(".")[0] == "release"]:
        del sys.modules[name]
    return importlib.import_module("release.outer").outer


@pytest.mark.parametrize(("file", "expected"), [("kernels/inner.py", 12), ("constants.py", 21)])
def test_an_upgrade_of_another_file_compiles_again_and_leaves_nothing_behind(release, file, expected):
    assert imported_anew()() == 11
    again = imported_anew()
    assert (again(), len(again.stats.cache_hits)) == (11, 1)
    (release / file).write_text((release / file).read_text().replace("1", "2"))
    assert imported_anew()() == expected
    assert len(list(release.rglob("*.nbc"))) == 2


def test_a_full_disk_neither_fails_nor_revives_the_old_kernel(release, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    imported_anew()()
    (release / "constants.py").write_text("TENS = 20\n")
    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_data", full)
    assert imported_anew()() == imported_anew()() == 21


def test_the_users_cache_folder_is_used_and_their_own_kernels_stay(release, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "chosen"))
    (tmp_path / "own.py").write_text("import numba\n@numba.njit(cache=True)\ndef own():\n    return 1\n")
    assert importlib.import_module("own").own() + imported_anew()() == 12
    assert len(list(tmp_path.glob("chosen/*/*.nbc"))) == len(list(tmp_path.rglob("*.nbc"))) == 3


def test_without_a_writable_folder_kernels_run_and_one_line_says_why_it_is_slow(release, monkeypatch, caplog):
    def read_only(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    assert imported_anew()() == 11
    [line] = caplog.messages
    assert "NUMBA_CACHE_DIR" in line


def test_every_kernel_is_cached_so_and_reads_only_from_the_folders_that_name_its_cache():
    for file in PACKAGE.rglob("*.py"):
        text = file.read_text(encoding="utf-8")
        assert "cache=True" not in text, file
        tree = ast.parse(text).body
        own = [each for each in tree if any("kernel" in ast.unparse(by) for by in getattr(each, "decorator_list", []))]
        used = {name.id for each in own for line in each.body for name in ast.walk(line) if isinstance(name, ast.Name)}
        folders = ("link_moe.kernels", ".".join(file.parent.relative_to(PACKAGE.parent).parts))
        for each in tree:
            if isinstance(each, ast.ImportFrom) and each.module.startswith("link_moe"):
                assert each.module.rpartition(".")[0] in folders or not used & {
                    name.asname or name.name for name in each.names
                }, file
