"""Runs the `formup` command inside the test's process, which saves starting Python for each."""

import contextlib
import logging
import os
import subprocess
import sys
import tempfile
import threading
from unittest import mock

from formup._cli.group import cli as formup


def run_in_process(args, cwd, env):
    """Run `formup ARGS` as `subprocess.run` would, with no input and with its output captured.

    The directory, the environment and the standard descriptors belong to the whole process, so
    this is for the main thread only. Programs that the command starts inherit all three.
    """
    with (
        open(os.devnull) as stdin,
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
    ):
        with (
            contextlib.chdir(cwd),
            mock.patch.dict(os.environ, env, clear=True),
            _redirected("stdin", 0, stdin),
            _redirected("stdout", 1, stdout),
            _redirected("stderr", 2, stderr),
            # What is logged or never caught belongs in the command's output, not in pytest's.
            mock.patch.object(logging.root, "handlers", []),
            mock.patch.object(sys, "unraisablehook", sys.__unraisablehook__),
            mock.patch.object(threading, "excepthook", threading.__excepthook__),
        ):
            try:
                formup(args, prog_name="formup")
            except SystemExit as end:
                status = end.code or 0
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(args, status, stdout.read(), stderr.read())


@contextlib.contextmanager
def _redirected(name, descriptor, file):
    """Point a standard descriptor at the file, and give `sys` a fresh stream on it."""
    usual = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    try:
        with (
            open(descriptor, "r" if name == "stdin" else "w", closefd=False) as stream,
            mock.patch.object(sys, name, stream),
        ):
            yield
    finally:
        os.dup2(usual, descriptor)
        os.close(usual)
