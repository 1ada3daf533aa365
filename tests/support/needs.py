"""Skips a test that this machine cannot run. In CI that is a failure instead."""

import os
import shutil

import pytest


def need(condition, reason):
    """Skip the test unless the condition holds, or fail it under FORMUP_TEST_STRICT."""
    if not condition:
        (pytest.fail if os.environ.get("FORMUP_TEST_STRICT") else pytest.skip)(f"needs {reason}")


def need_programs(*names):
    """Skip the test unless these programs are on the PATH or in an sbin folder."""
    path = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"
    for name in names:
        need(shutil.which(name, path=path), f"the program {name}")


def need_root():
    """Skip the test unless it runs as root."""
    need(os.geteuid() == 0, "root")
