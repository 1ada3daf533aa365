"""What cloud-init's own parser makes of the user data of a role that pulls."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from formup._providers.aws.user_data import MOST_USER_DATA, with_joining
from tests.support.needs import need, need_root
from tests.support.project import until

# Debian's package, unpacked and not installed.
CLOUD_INIT = Path(os.environ.get("FORMUP_TEST_CLOUD_INIT", "/opt/formup-ci/cloud-init"))
PARSE = """
import json, sys
from cloudinit import helpers, user_data, util
whole = user_data.UserDataProcessor(helpers.Paths({})).process(sys.stdin.buffer.read())
parts = [part for part in whole.walk() if not part.is_multipart()]
print(json.dumps([[p.get_content_type(), util.fully_decoded_payload(p)] for p in parts]))
"""
CONFIG = "#cloud-config\nfinal_message: Zürich, 東京\n"
SCRIPT = "#!/bin/sh\necho\n--formup-user-data\n"
LARGE = "#cloud-config\n# " + secrets.token_urlsafe(7770)
MULTIPART = (
    'Content-Type: multipart/mixed; boundary="b"\nMIME-Version: 1.0\n\n'
    f"--b\nContent-Type: text/cloud-config\n\n{CONFIG}\n"
    "--b\nContent-Type: text/cloud-boothook\nContent-Transfer-Encoding: base64\n\nZWNobw==\n--b--\n"
)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("", []),
        (CONFIG, [["text/cloud-config", CONFIG]]),
        (SCRIPT, [["text/x-shellscript", SCRIPT]]),
        (LARGE, [["text/cloud-config", LARGE]]),
        (MULTIPART, [["text/cloud-config", CONFIG], ["text/cloud-boothook", "echo"]]),
    ],
    ids=["none", "not ascii", "boundary", "large", "multipart"],
)
def test_cloud_init_reads_it_as_it_was_written(text, parts):
    need_root()
    need(CLOUD_INIT.exists(), "cloud-init")
    data = with_joining(text, ("https://example.invalid", ""))
    env = {"PYTHONPATH": str(CLOUD_INIT / "usr/lib/python3/dist-packages")}
    command = ["/usr/bin/unshare", "--net", "/usr/bin/python3", "-B", "-c", PARSE]
    *own, (kind, script) = json.loads(subprocess.check_output(command, input=data, env=env))
    assert (own, kind, len(data) <= MOST_USER_DATA) == (parts, "text/x-shellscript", True)
    assert script.endswith("join(*('https://example.invalid', ''))\n")


@pytest.mark.parametrize(
    ("ca", "told"),
    [("", "still trying to enrol at https://127.0.0.1:1: "), ("x", "cannot enrol: SSLError")],
)
def test_an_enrolment_that_fails_says_why_on_the_console(tmp_path, ca, told):
    need_root()
    (console := tmp_path / "console").touch()
    script = with_joining("", ("https://127.0.0.1:1", ca)).decode()
    (tmp_path / "join.py").write_text(script.replace("/dev/console", str(console)))
    # All that it has started ends with the first process of its namespace.
    apart = ["unshare", "--net", "--pid", "--fork", "sh", "-c", '"$0" join.py; read line']
    options = {"cwd": tmp_path, "stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([*apart, sys.executable], **options):
        until(console.read_text)
    assert told in console.read_text()
