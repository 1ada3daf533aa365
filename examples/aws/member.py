#!/usr/bin/env python3
"""Stands in for a cluster's software: a server that nodes join with a token, and leave."""

import hmac
import http.server
import json
import os
import signal
import sys
import time
import urllib.request
from pathlib import Path

PORT = 8443
PID, MEMBERS = Path("member.pid"), Path("members.json")
TOKEN = os.environ.get("token", "")  # noqa: SIM112


class Handler(http.server.BaseHTTPRequestHandler):
    def handle(self):
        if self.rfile.peek(12).startswith(b"\r\n\r\n\0\r\nQUIT\n"):
            self.rfile.read(int.from_bytes(self.rfile.read(16)[14:], "big"))  # a PROXY header
        super().handle()

    def do_GET(self):
        verb, *words = self.path.strip("/").split("/")
        members = json.loads(MEMBERS.read_text()) if MEMBERS.exists() else {}
        if verb in ("join", "drain"):
            if not hmac.compare_digest(self.headers.get("Authorization", ""), TOKEN):
                self.send_error(403)
                return
            members.pop(words[0], None)
            MEMBERS.write_text(json.dumps(members | ({words[0]: words[1]} if words[1:] else {})))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(members if verb == "members" else "ok").encode())


def start():
    stop()
    server = http.server.HTTPServer((os.environ["FORMUP_ADDRESS"], PORT), Handler)
    if child := os.fork():
        PID.write_text(str(child))
        return
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    server.serve_forever()


def stop():
    command = Path("/proc", PID.read_text() if PID.exists() else "none", "cmdline")
    while command.exists() and b"member.py" in command.read_bytes():
        os.kill(int(PID.read_text()), signal.SIGTERM)
        time.sleep(0.05)


def ask(host, path):
    request = urllib.request.Request(f"http://{host}:{PORT}/{path}", None, {"Authorization": TOKEN})
    sys.stdout.write(urllib.request.urlopen(request, timeout=10).read().decode() + "\n")


{"start": start, "stop": stop, "ask": ask}[sys.argv[1]](*sys.argv[2:])
