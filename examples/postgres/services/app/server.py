"""Answers each request with the result of its release's query."""

import os
import subprocess
import time
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

NO_CONNECTION = 2  # psql's exit status while the database has no primary


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        query = f"releases/{os.environ['RELEASE']}.sql"
        command = ["psql", "service=shop", "-qAt", "-v", "ON_ERROR_STOP=1", "-f", query]
        for _ in range(50):
            result = subprocess.run(command, capture_output=True, check=False)
            # A wrong password is no reason to wait.
            if result.returncode != NO_CONNECTION or b"password" in result.stderr:
                break
            time.sleep(0.3)
        body = result.stdout + result.stderr
        self.send_response(500 if result.returncode else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingTCPServer.allow_reuse_address = True
ThreadingTCPServer((os.environ["ADDRESS"], int(os.environ["PORT"])), Handler).serve_forever()
