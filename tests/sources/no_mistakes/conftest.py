import shutil

import pytest
from homes import Reference, Workspace
from support import copy_folder


@pytest.fixture(scope="session")
def reference(shared):
    return Reference(shared)


@pytest.fixture
def work(nm_home):
    """The packed home, with no corpus of ours yet."""
    return Workspace(nm_home)


@pytest.fixture(scope="session")
def _without_eval(_packed_home, tmp_path_factory):
    home = copy_folder(_packed_home, tmp_path_factory.mktemp("pipeline"))
    shutil.rmtree(home / "eval")
    return home


@pytest.fixture
def pipeline(_without_eval, tmp_path):
    """The same without its eval store, which is most of its files."""
    return Workspace(copy_folder(_without_eval, tmp_path / ".no-mistakes"))


@pytest.fixture(scope="session")
def _made(_packed_home, tmp_path_factory):
    """Runs a command on the packed home once, and copies its corpus and store for each test."""
    folders = {}

    def copy(work, *command):
        if command not in folders:
            folder = tmp_path_factory.mktemp("made")
            Workspace(copy_folder(_packed_home, folder / "home"))(*command)
            shutil.rmtree(folder / "home")
            folders[command] = folder
        copy_folder(folders[command], work.home.parent)
        return work

    return copy


@pytest.fixture
def captured(pipeline, _made):
    return _made(pipeline, "capture", "--all")


@pytest.fixture
def imported(work, _made):
    return _made(work, "import", "no-mistakes")
