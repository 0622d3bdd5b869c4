"""As much of GitHub's REST API as an import reads, on the loopback interface."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from support import stop_serving


class GitHub:
    """Serves `routes`, lists in pages of `page_size`. Each of `faults` replaces one answer."""

    def __init__(self, page_size=2):
        self.page_size = page_size
        self.routes, self.faults, self.requests = {}, {}, []
        self.headers = []
        github = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                github.requests.append((self.path, self.headers.get("Authorization")))
                github.headers.append(self.headers)
                status, headers, body = github.answer(self.path)
                content = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json; charset=utf-8")
                for name, value in {**headers, "Content-Length": len(content)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/v3"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        stop_serving(self._server)

    def add(self, name, pull, comments=(), reviews=(), events=(), conversation=()):
        """Add a pull request to the repository `name`, as its most recently active one."""
        top, number = f"/repos/{name}", pull["number"]
        others = [p for p in self.routes.get(f"{top}/pulls", ()) if p["number"] != number]
        self.routes |= {
            f"{top}/pulls": [pull, *others],
            f"{top}/pulls/{number}": pull,
            f"{top}/pulls/{number}/comments": list(comments),
            f"{top}/pulls/{number}/reviews": list(reviews),
            f"{top}/issues/{number}/events": list(events),
            f"{top}/issues/{number}/comments": list(conversation),
        }

    def answer(self, target):
        url = urlsplit(target)
        path, query = url.path.removeprefix("/api/v3"), dict(parse_qsl(url.query))
        if self.faults.get(path):
            return self.faults[path].pop(0)
        if path not in self.routes:
            return 404, {}, {"message": "Not Found"}
        body, page = self.routes[path], int(query.get("page", 1))
        if not isinstance(body, list):
            return 200, {}, body
        end = page * self.page_size
        following = f"{self.url}{path}?{urlencode(query | {'page': page + 1})}"
        headers = {"Link": f'<{following}>; rel="next"'} if end < len(body) else {}
        return 200, headers, body[end - self.page_size : end]
