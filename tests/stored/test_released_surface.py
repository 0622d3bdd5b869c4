"""A program that was written against a release keeps working."""

from pathlib import Path

import surface


def test_all_that_the_first_release_offered_is_still_there(project):
    released = set(Path(__file__).with_name("surface-0.1.txt").read_text().splitlines())
    today = {*surface.declared(project.pytester.parseconfig())}
    today |= {*surface.printed(project.path, project.pytester.runpytest_inprocess)}
    assert len(released) > 500
    assert sorted(released - today) == []
