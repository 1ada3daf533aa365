"""The demo's three servers in one file: `server.py serve`, `stop`, or `ask [URL]`."""

import fcntl
import itertools
import json
import os
import signal
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.request import ProxyHandler, Request, build_opener


def get(url, password=""):
    with build_opener(ProxyHandler({})).open(Request(url, headers={"Password": password})) as reply:
        return reply.read().decode()


def serve(settings):
    turns = itertools.count(1)

    def fetch(address):
        return get(f"http://{address}:{settings['port']}/", settings["password"])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/health":
                text = "up"
            elif settings["role"] == "balancer":
                text = fetch(settings["web"][next(turns) % len(settings["web"])])
            elif settings["role"] == "web":
                visit = fetch(settings["store"])
                text = f"{settings['greeting']} from {settings['name']}, visit {visit}"
            elif self.headers["Password"] == settings["password"]:
                text = str(next(turns))
            else:
                self.send_error(403)
                return
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

    ThreadingTCPServer.allow_reuse_address = True
    with open("server.pid", "w") as pid_file:
        fcntl.flock(pid_file, fcntl.LOCK_EX)
        pid_file.write(str(os.getpid()))
        pid_file.flush()
        ThreadingTCPServer((settings["address"], settings["port"]), Handler).serve_forever()


def stop():
    """A running server holds the lock, so a stale process id is never signalled."""
    with open("server.pid", "a+") as pid_file:
        try:
            fcntl.flock(pid_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.kill(int(Path("server.pid").read_text()), signal.SIGTERM)
            fcntl.flock(pid_file, fcntl.LOCK_EX)


def main(command, url=None):
    settings = {} if url else json.loads(Path("settings.json").read_text())
    if command == "serve":
        serve(settings)
    elif command == "stop":
        stop()
    else:
        url = url or f"http://{settings['address']}:{settings['port']}/health"
        sys.stdout.write(get(url) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
