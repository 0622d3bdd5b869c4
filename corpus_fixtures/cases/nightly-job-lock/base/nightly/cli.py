import logging

from nightly.runner import run_job

log = logging.getLogger(__name__)


def main(name, jobs):
    try:
        run_job(name, jobs[name])
    except Exception:
        log.exception("%s failed", name)
        return 1
    log.info("%s finished", name)
    return 0
