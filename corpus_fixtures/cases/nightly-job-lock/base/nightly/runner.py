import logging

log = logging.getLogger(__name__)


def run_job(name, job):
    log.info("starting %s", name)
    job()
