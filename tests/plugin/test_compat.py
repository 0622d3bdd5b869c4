"""Each reach into pytest's and xdist's private parts still does what we need of it."""

import ast
import re
from types import SimpleNamespace

import execnet
import pytest
from support import PROJECT

from pytest_nm_eval.plugin import compat


def test_the_temporary_root_holds_tmp_path(pytestconfig, tmp_path, project):
    assert compat.temporary_folder(pytestconfig) == tmp_path.parent
    own = compat.temporary_folder(project.pytester.parseconfigure("-p", "no:tmpdir"))
    assert own.is_dir()
    assert own != tmp_path.parent


def test_the_root_conftest_applies_to_a_corpus_elsewhere(project, tmp_path):
    project.cases(1)
    corpus = project.corpus.rename(tmp_path / "corpus")
    project.pytester.makeconftest("def pytest_runtest_setup(item): print('set up', item.name)")
    result = project.run("-s", "-c", "tox.ini", corpus)
    assert "set up case-00[bot+a-r1]" in result.stdout.str()


@pytest.mark.parametrize(
    "floor", ["nm_eval_fail_under = recall=1", " --nm-eval-fail-under=recall=1"]
)
@pytest.mark.parametrize("before_path", [[], ["--nm-eval-corpus"]])
def test_a_path_elsewhere_cannot_drop_the_ini_files_gate(project, tmp_path, floor, before_path):
    project.cases(1)
    project.reviewer("answer()")
    with (project.path / "tox.ini").open("a") as ini:
        ini.write(f"\n{floor}")
    corpus = project.corpus.rename(tmp_path / "corpus")
    (tmp_path / "pytest.ini").touch()
    result = project.run(*before_path, corpus)
    assert (result.ret, "the gate is on" in result.stdout.str()) == (1, True)


def test_a_path_elsewhere_drops_no_other_option_of_the_ini_file(project, tmp_path):
    project.cases(1)
    ini = project.path / "tox.ini"
    kept = re.sub(r"nm_eval_(sandbox|grader|judge).*\n?", "", ini.read_text())
    ini.write_text(f"{kept}\nnm_eval_grader=3\nnm_eval_ledger=out.jsonl\nnm_eval_sandbox=wrong")
    corpus = project.corpus.rename(tmp_path / "corpus")
    (tmp_path / "pytest.ini").touch()
    assert "tox.ini: nm_eval_sandbox" in project.run(corpus).stderr.str()
    assert project.run(corpus, "-o", "nm_eval_sandbox=auto").ret == 0
    assert '"grader_version": 3' in (project.path / "out.jsonl").read_text()
    assert (
        "grader v2"
        in project.run(corpus, "--nm-eval-sandbox=off", "--nm-eval-grader=2").stdout.str()
    )


def test_the_cache_can_be_moved(pytester, tmp_path):
    config = pytester.parseconfigure()
    compat.move_cache(config, tmp_path / "moved")
    config.cache.set("key", 1)
    assert (tmp_path / "moved/v/key").is_file()


def test_no_path_means_no_ordinary_test(project):
    project.cases(1)
    project.pytester.makepyfile(test_own="def test_own(): assert False")
    project.run("-o", "testpaths=.").assert_outcomes(passed=1)


def test_the_command_line_of_workers_can_be_replaced(pytester):
    config = pytester.parseconfig("-q")
    compat.send_to_workers(config, ["-v"])
    assert (config.invocation_params.args, config.invocation_params.dir) == (("-v",), pytester.path)


def test_a_machine_that_cannot_be_replaced_ends_nothing(pytester):
    config, tried = pytester.parseconfigure("-n", "1", "--tx=popen", "--dist=load"), []
    session = config.pluginmanager.get_plugin("dsession")

    def unreachable(spec, *_):
        tried.append(spec)
        raise execnet.HostNotFound

    group = SimpleNamespace(allocate_id=lambda spec: None)
    session.nodemanager = SimpleNamespace(group=group, setup_node=unreachable)
    node = SimpleNamespace(gateway=SimpleNamespace(spec=execnet.XSpec("popen")))
    with pytest.raises(execnet.HostNotFound):
        session._clone_node(node)
    compat.outlive_lost_machines(config)
    session._clone_node(node)
    assert len(tried) == 2


def test_the_glue_is_all_glue_and_only_compat_reaches_in():
    package = PROJECT / "pytest_nm_eval"
    glue = list(package.glob("plugin/*.py"))
    knows_pytest = re.compile(r"^import (pytest|pluggy)$", re.MULTILINE)
    assert [path.name for path in glue if not knows_pytest.search(path.read_text())] == []
    reaching = {
        path.name
        for path in (*glue, package / "session/options.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and ast.unparse(node.value) != "self"
        and not node.attr.endswith("__")
    }
    assert reaching == {"compat.py"}
