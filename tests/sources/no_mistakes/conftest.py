import shutil

import pytest
from homes import Reference, Workspace


@pytest.fixture(scope="session")
def reference(shared):
    return Reference(shared)


@pytest.fixture
def work(nm_home):
    """The packed home, with no corpus of ours yet."""
    return Workspace(nm_home)


@pytest.fixture
def pipeline(_packed_home, tmp_path):
    """The same without its eval store, which is most of its files."""
    home = tmp_path / ".no-mistakes"
    return Workspace(shutil.copytree(_packed_home, home, ignore=lambda *_: ["eval"]))


@pytest.fixture(scope="session")
def _made(_packed_home, tmp_path_factory):
    """Runs a command on the packed home once, and copies its corpus and store for each test."""
    folders = {}

    def copy(work, *command):
        if command not in folders:
            folder = tmp_path_factory.mktemp("made")
            Workspace(shutil.copytree(_packed_home, folder / "home"))(*command)
            shutil.rmtree(folder / "home")
            folders[command] = folder
        shutil.copytree(folders[command], work.home.parent, dirs_exist_ok=True)
        return work

    return copy


@pytest.fixture
def captured(pipeline, _made):
    return _made(pipeline, "capture", "--all")


@pytest.fixture
def imported(work, _made):
    return _made(work, "import", "no-mistakes")
