"""As much of W&B's server as its real client needs to log one run and read it back, on loopback."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WandbServer(ThreadingHTTPServer):
    """`fault` is a status to answer every request with, and `requests` counts them."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = None
        self.requests = 0
        self.lines = {}  # Of the history, by their number and the client that sent them.
        self.summary = "{}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def rows(self):
        return [json.loads(self.lines[place]) for place in sorted(self.lines)]

    def handle_error(self, *arguments):
        """A client that has given up is no error."""


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.server.requests += 1
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        status = self.server.fault or 200
        reply = {}
        if status == 200 and self.path.endswith("file_stream"):
            self.store(json.loads(body).get("files", {}))
        elif status == 200 and self.path.endswith("graphql"):
            reply = {"data": self.graphql(json.loads(body).get("variables") or {})}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def store(self, files):
        history = files.get("wandb-history.jsonl", {})
        for number, line in enumerate(history.get("content", ()), history.get("offset", 0)):
            self.server.lines[number, json.loads(line).get("_client_id", "")] = line
        for summary in files.get("wandb-summary.json", {}).get("content", ()):
            self.server.summary = summary

    def graphql(self, variables):
        """One answer serves every query, as the client takes only the fields that it asked for."""
        project = {"id": "1", "name": "test", "entity": {"id": "1", "name": "team"}}
        bucket = {"id": "1", "name": variables.get("name"), "displayName": "a", "project": project}
        upload_url = f"{self.server.url}/up"
        files = [{"name": name, "uploadUrl": upload_url} for name in variables.get("files", ())]
        artifact = {"id": "1", "state": "COMMITTED", "artifactSequence": {}}
        return {
            "viewer": {"id": "1", "entity": "team", "username": "user", "teams": {"edges": []}},
            "serverInfo": {"features": []},
            "upsertBucket": {"bucket": bucket, "inserted": True},
            "createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files},
            "createArtifact": {"artifact": artifact},
            "project": {"run": self.stored_run(variables), "artifact": None},
        }

    def stored_run(self, variables):
        rows = self.server.rows()
        return {
            "id": "1",
            "name": variables.get("name"),
            "state": "finished",
            "stopped": False,
            "sweepName": None,
            "config": "{}",
            "summaryMetrics": self.server.summary,
            "systemMetrics": "{}",
            "historyKeys": {"lastStep": len(rows) - 1},
            "history": [json.dumps(row) for row in rows],
            "parquetHistory": {"parquetUrls": [], "liveData": rows},
        }

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *arguments):
        pass
