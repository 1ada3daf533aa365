import os

import pytest


@pytest.fixture(autouse=True)
def _inside_the_project(project, monkeypatch):
    monkeypatch.chdir(project.path)
    for name in os.environ.keys() - project.env.keys():
        monkeypatch.delenv(name)
