"""A web server on this machine, whose answers a test can change."""

import http.server
import re
import threading
from urllib.parse import unquote, urlsplit

PAGE = b"<!DOCTYPE html>\n<html><body>Nothing at %s</body></html>"


class Server(http.server.ThreadingHTTPServer):
    """It serves the files of a folder. It lists no folder."""

    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url, self.asked = folder, f"http://127.0.0.1:{self.server_port}", []
        self.absent = 404
        """The answer for what is not there: a status, or "page" for HTML under the status 200."""
        self.objection = lambda request: None
        """Gives such an answer, or "hang up", or "loop" to redirect for ever, in place of any other."""
        self.knows_ranges, self.knows_head = True, False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET() if self.server.knows_head else self.send_error(501)

    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path
        server.asked.append(self.path)
        file = server.folder / unquote(path).lstrip("/")
        answer = server.objection(self) or (None if file.is_file() else server.absent)
        if answer == "hang up":
            return
        headers = {}
        if answer == "loop":
            status, body, headers = 302, b"", {"Location": self.path}
        elif answer == "page":
            status, body = 200, PAGE % path.encode()
        elif answer:
            code = b"NoSuchKey" if answer == 404 else b"AccessDenied"
            status, body = answer, b"<Error><Code>%s</Code></Error>" % code
        else:
            status, body = 200, file.read_bytes()
            if server.knows_ranges and (
                span := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
            ):
                first, last = span.groups()
                status, body = (
                    206,
                    body[int(first) : int(last or len(body)) + 1] if first else body[-int(last) :],
                )
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")
