"""Stands in for a model's server, on loopback. Prints its port, then each request as a line of JSON.

Its argument lists the replies: the model's text, or an object with a status, headers, a body or a delay.
"""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

replies = json.loads(sys.argv[1])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        seen = {"path": self.path, "key": self.headers["Authorization"], "time": time.monotonic()}
        print(json.dumps(request | seen), flush=True)
        reply = replies.pop(0)
        if isinstance(reply, str):
            reply = {"body": {"choices": [{"message": {"content": reply}}]}}
        time.sleep(reply.get("delay", 0))
        self.send_response(reply.get("status", 200))
        for name, value in reply.get("headers", {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(reply.get("body")).encode())


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
