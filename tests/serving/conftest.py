import shutil

import pytest

import link_moe
from tests.serving.support import named_links
from tests.support import quick


@pytest.fixture(scope="session")
def people_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "people"
    link_moe.fit(named_links(), out=out, **quick("ranker", "ease", "ra"))
    return out


@pytest.fixture
def people(people_run):
    return link_moe.load(people_run)


@pytest.fixture
def people_copy(people_run, tmp_path):
    return shutil.copytree(people_run, tmp_path / "people")
