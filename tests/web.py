"""A web server on loopback, which plays a device."""

import json
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def device(pages, certificate=None):
    """`pages` gives for each path its JSON or bytes, a status, or a function of the request.

    A function may also return (status, headers). `device.login` is the header that it demands.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers["Authorization"]))
            page = server.pages.get(self.path, 404)
            if server.login and self.headers["Authorization"] != server.login:
                page = 401
            page = page(self) if callable(page) else page
            status, headers = page if isinstance(page, tuple) else (200, {})
            self.send_response(page if isinstance(page, int) else status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            if isinstance(page, dict | list):
                page = json.dumps(page).encode()
            with suppress(OSError):
                for chunk in page if hasattr(page, "__next__") else [page]:
                    self.wfile.write(chunk if isinstance(chunk, bytes) else b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.pages, server.requests, server.login = pages, [], None
        server.handle_error = lambda *_: None  # such as a client that rejects the certificate
        server.url = f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.002]).start()
        try:
            yield server
        finally:
            server.shutdown()
