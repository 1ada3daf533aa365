"""Answers each request with the result of its release's query."""

import os
import subprocess
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/ready":
            self.reply(404 if os.path.exists("draining") else 200, b"")
            return
        query = f"releases/{os.environ['RELEASE']}.sql"
        command = ["psql", "-qAt", "-v", "ON_ERROR_STOP=1", "-f", query]
        result = subprocess.run(command, capture_output=True, check=False)
        self.reply(500 if result.returncode else 200, result.stdout + result.stderr)

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingTCPServer.allow_reuse_address = True
ThreadingTCPServer((os.environ["ADDRESS"], int(os.environ["PORT"])), Handler).serve_forever()
