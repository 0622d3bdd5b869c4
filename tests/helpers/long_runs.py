"""What the tests of long runs share."""

import json

from scripted_project import wait_until

from pytest_nm_eval.store.sqlite import Store

WITH_DESCENDANTS = """
    if not flag("calm") and number >= 1:
        sleeper = [sys.executable, "-S", "-c", "import signal, time;"
                   "signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(300)"]
        children = [subprocess.Popen(sleeper, start_new_session=new) for new in (False, True)]
        orphan = subprocess.getoutput("setsid sleep 300 >/dev/null 2>&1 & echo $!")
        with open(HOME + "/draft", "w") as file:
            json.dump([os.getpid(), int(orphan), *(child.pid for child in children)], file)
        os.rename(HOME + "/draft", HOME + "/pids")
        time.sleep(300)
    answer(FOUND)
"""


def descendants(project):
    wait_until((project.path / "pids").exists)
    return json.loads((project.path / "pids").read_text())


def stored(project):
    with Store(project.store) as store:
        return store.reviews()


def ledger(project):
    return [json.loads(line) for line in (project.path / "out.jsonl").read_text().splitlines()]
