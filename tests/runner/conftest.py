import pytest
from scripted_project import Project


@pytest.fixture
def project(pytester):
    return Project(pytester)
