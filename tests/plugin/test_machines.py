import getpass
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_project import timeless, wait_until, words
from support import BUG, write_labels

pytestmark = pytest.mark.slow

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/bin:/usr/local/sbin")
# A worker on another machine does not read this project's ini file.
REMOTE = ("--dist=load", "-p", "no:randomly", "-p", "no:cov")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def serve(tmp_path):
    """Start a server that is ended after the test, and wait until its log says that it listens."""
    servers = []

    def start(command, cwd, ready):
        log = tmp_path / f"server-{len(servers)}.log"
        with log.open("w") as file:
            servers.append(subprocess.Popen(command, cwd=cwd, stdout=file, stderr=file))
        wait_until(lambda: ready in log.read_text() or servers[-1].poll() is not None)
        assert servers[-1].poll() is None, log.read_text()

    yield start
    for server in servers:
        server.kill()
        server.wait()


@pytest.fixture
def machines(project, tmp_path):
    """Two folders, each with a copy of the corpus, and the figures of a serial run."""
    project.cases(5)
    project.cases(1, None, start=5)
    project.reviewer("""
        if flag("storm") and number == 2:
            os.kill(int(subprocess.getoutput(f"ps -o ppid= -p {os.getppid()}")), 9)
            time.sleep(300)
        # A worker that has run out of items is sent home, and could not take the lost one's.
        while flag("storm") and number == 1 and not flag("noticed"):
            time.sleep(0.01)
        answer(*[FOUND] * (number % 3))
    """)
    folders = [tmp_path / "one", tmp_path / "two"]
    shutil.copytree(project.corpus, folders[0] / "corpus_fixtures")
    shutil.copytree(project.corpus, folders[1] / "kept/elsewhere")
    return folders


def socket_workers(serve, machines):
    args = [*REMOTE]
    for folder, extra in zip(machines, ("", "//env:NM_EVAL_CORPUS=kept/elsewhere"), strict=True):
        address = f"127.0.0.1:{free_port()}"
        server = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
        serve(server, folder, "Entering Accept loop")
        args.append(f"--tx=socket={address}//chdir={folder}{extra}")
    return args


def figures(project):
    return timeless([project.items(), project.report()["nm_eval"]])


def test_two_socket_workers_equal_a_serial_run(project, serve, machines):
    project.run()
    serial = figures(project)
    result = project.run(*socket_workers(serve, machines), "--nm-eval-store", ".nm-eval", "-v")
    assert (result.ret, figures(project)) == (0, serial)
    assert ["[gw0]" in words(result), "[gw1]" in words(result)] == [True, True]
    assert not list(machines[0].parent.rglob(".nm-eval"))


def test_a_worker_whose_corpus_differs_is_refused(project, serve, machines):
    write_labels(machines[1] / "kept/elsewhere/cases/case-03", [{**BUG, "line": 1}])
    result = project.run(*socket_workers(serve, machines), "corpus_fixtures")
    assert (result.ret, project.calls()) == (4, [])
    assert "gw1 is refused: it differs from the controller in the corpus's case case-03" in words(
        result
    )


def test_a_lost_machine_costs_one_item_and_the_other_goes_on(project, serve, machines):
    (project.path / "storm").touch()
    project.pytester.makeconftest("""
        def pytest_testnodedown(node):
            (node.config.rootpath / "noticed").touch()
    """)
    result = project.run(*socket_workers(serve, machines))
    assert result.ret == 1
    assert project.outcomes() == ["missed", "passed", "failed", "missed", "passed", "pending"]


@pytest.mark.skipif(not (SSHD and shutil.which("ssh")), reason="needs OpenSSH's client and server")
def test_two_ssh_workers_equal_a_serial_run(project, serve, machines, tmp_path):
    if getpass.getuser() == "root" and not Path("/run/sshd").is_dir():
        pytest.skip("as root, sshd needs the folder /run/sshd")
    for key in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-ted25519", "-N", "", "-f", tmp_path / key], check=True
        )
    port = free_port()
    (tmp_path / "sshd").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\nPasswordAuthentication no\nUsePAM yes\n"
    )
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "ssh").write_text(
        f"Host worker\nHostName 127.0.0.1\nPort {port}\nIdentityFile {tmp_path}/user\n"
        f"IdentitiesOnly yes\nUserKnownHostsFile {tmp_path}/known\nBatchMode yes\n"
    )
    serve([SSHD, "-D", "-e", "-f", tmp_path / "sshd"], tmp_path, "Server listening")
    project.run()
    serial = figures(project)
    ssh = f"--tx=ssh=worker//ssh_config={tmp_path}/ssh//python={sys.executable}//chdir="
    second = f"{ssh}{machines[1]}//env:NM_EVAL_CORPUS=kept/elsewhere"
    result = project.run(*REMOTE, f"{ssh}{machines[0]}", second)
    assert (result.ret, figures(project)) == (0, serial)
