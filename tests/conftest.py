import gc
import os
import shutil
import signal
import tarfile
from pathlib import Path

import pytest
import reuse
from scripted_project import ScriptedProject, import_all
from support import copy_folder, git

SHARED = Path(__file__).resolve().parents[2] / "shared"
MEMORY, ROOM_NEEDED = Path("/dev/shm"), 4 * 2**30


def pytest_configure(config):
    """Git's small files cost far less in memory. Only the quick tests go there: the rest is big."""
    roomy = MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > ROOM_NEEDED
    runs_programs = roomy and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC
    if runs_programs and "not slow" in config.option.markexpr:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", str(MEMORY))
    # At Python's usual rate, the garbage collector takes a tenth of the suite's time.
    gc.set_threshold(100_000)
    # A shell's `&` makes us ignore Ctrl-C, and so would the processes that tests interrupt.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # the modules and the items live to the end, so no collection need visit them


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where the outside data should be, a test that skips for lack of it has failed."""
    report = yield
    needed = os.environ.get("NM_EVAL_TESTS_NEED_SHARED")
    if needed and report.skipped and "../shared" in str(report.longrepr):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture(autouse=True)
def _no_real_home(monkeypatch, tmp_path_factory):
    """Keep the developer's own no-mistakes home and cache out of every test, and fix the width."""
    monkeypatch.setenv("NM_HOME", str(tmp_path_factory.getbasetemp() / "no-such-home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture(scope="session", autouse=True)
def _reuse(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        reuse.installed_packages(patch)
        reuse.commits_of_sample_case(patch, tmp_path_factory.mktemp("commits"))
        yield


@pytest.fixture(scope="session")
def _imported():
    import_all()


@pytest.fixture
def project(_imported, pytester):
    return ScriptedProject(pytester)


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "design.md").is_file():
        pytest.skip("needs the outside data in ../shared, which is not part of the project")
    return SHARED


@pytest.fixture(scope="session")
def _packed_home(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    with tarfile.open(shared / "no-mistakes/home.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    # Loose objects are half of its files, which each test copies and compares.
    for repo in (*folder.glob("*/repos/*.git"), *folder.glob("*/eval/pools/*.git")):
        git(repo, "repack", "-adnq", "--keep-unreachable")
    return folder / ".no-mistakes"


@pytest.fixture
def nm_home(_packed_home, tmp_path):
    """A fresh copy of a home that no-mistakes wrote."""
    return copy_folder(_packed_home, tmp_path / ".no-mistakes")
