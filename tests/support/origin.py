"""origin.py FOLDER [PEM]: a web server on 127.0.0.2. Prints its port, then each request as a line of JSON."""

import functools
import hashlib
import json
import ssl
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_request(self, *_):
        headers = {name.lower(): self.headers.get_all(name) for name in self.headers}
        sys.stdout.write(json.dumps({"method": self.command, "path": self.path, "headers": headers}) + "\n")
        sys.stdout.flush()

    def do_POST(self):
        """Answers with the body's hash."""
        digest = hashlib.sha256(self.rfile.read(int(self.headers["Content-Length"]))).hexdigest().encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(digest)))
        self.end_headers()
        self.wfile.write(digest)

    def do_DELETE(self):
        """Redirects to the address in the header To."""
        self.send_response(307)
        self.send_header("Location", self.headers["To"])
        self.send_header("Content-Length", "0")
        self.end_headers()


ThreadingHTTPServer.request_queue_size = 256
server = ThreadingHTTPServer(("127.0.0.2", 0), functools.partial(Handler, directory=sys.argv[1]))
if len(sys.argv) > 2:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[2])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
