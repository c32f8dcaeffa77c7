"""A loopback proxy before MinIO, which makes pages small, denies chosen keys, logs changes and kills at one.

Every other answer is MinIO's own, headers and all.
"""

import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit
from xml.etree import ElementTree

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.fronts import Listener

DENIAL = b"<Error><Code>AccessDenied</Code><Message>Access Denied.</Message></Error>"


class Proxy(Listener):
    def __init__(self, minio, page, world):
        super().__init__(Relay)
        self.upstream = urlsplit(minio.url).netloc
        self.page = page
        self.world = world
        keys = Credentials(minio.env["AWS_ACCESS_KEY_ID"], minio.env["AWS_SECRET_ACCESS_KEY"])
        self.signer = S3SigV4Auth(keys, "s3", minio.env["AWS_REGION"])
        # Changes pass one at a time, so that exactly so many have landed at a kill.
        self.turn = threading.Lock()
        self.callers = set()  # the connections of the command that runs now
        self.arm(None, None)

    def arm(self, kill, strike):
        """Call `strike` once MinIO has taken the request that `kill` names, and withhold the answer."""
        self.kill, self.strike, self.seen, self.is_shut = kill, strike, 0, False

    def shut(self):
        """Let nothing more land from a command that has ended."""
        # Connections are taken in order, so after this answer none of the command's is still queued.
        with closing(HTTPConnection(*self.server_address, timeout=60)) as last:
            last.request("HEAD", "/")
            last.getresponse()
        with self.turn:
            self.callers.clear()

    def process_request(self, request, client_address):
        self.callers.add(request)
        super().process_request(request, client_address)


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        proxy = self.server
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        path, _, text = self.path.partition("?")
        query = dict(parse_qsl(text, keep_blank_values=True))
        if "list-type" in query:
            query["max-keys"] = min(int(query.get("max-keys", proxy.page)), proxy.page)
            path += "?" + urlencode(query, quote_via=quote)
            self.answer(*self.ask(path, self.signed(path), None))
        elif self.command in ("GET", "HEAD"):
            self.answer(*self.ask(self.path, self.headers, None))
        elif self.command == "PUT" and f"s3:/{unquote(path)}" in proxy.world.denied:
            self.answer(403, [("Server", "MinIO"), ("Content-Length", len(DENIAL))], DENIAL)
        else:
            with proxy.turn:
                is_heard = not proxy.is_shut and self.request in proxy.callers and len(body) == size
                reply = is_heard and self.change(f"s3:/{unquote(path)}", query, body)
            if reply:
                self.answer(*reply)
            else:
                self.close_connection = True

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def change(self, url, query, body):
        """MinIO's reply, or None if the command was killed for it."""
        proxy, reply = self.server, self.ask(self.path, self.headers, body)
        is_complete = self.command == "POST" and "uploadId" in query
        if reply[0] >= 300 or (query.keys() & {"uploads", "uploadId"} and not is_complete):
            return reply
        kind, urls = "write" if self.command == "PUT" or is_complete else "delete", [url]
        if "delete" in query:
            urls = [
                f"{url.rstrip('/')}/{key.text}" for key in ElementTree.fromstring(body).iterfind(".//{*}Key")
            ]
        for each in urls:
            if ".outhaul" not in each:
                proxy.world.note(kind, each)
        if proxy.kill and proxy.kill.kind == kind:
            proxy.seen += sum(proxy.kill.within in each for each in urls)
            if proxy.seen >= proxy.kill.count:
                proxy.is_shut = True
                with suppress(ProcessLookupError):
                    proxy.strike()
                return None
        return reply

    def signed(self, path):
        request = AWSRequest(self.command, f"http://{self.server.upstream}{path}")
        self.server.signer.add_auth(request)
        return request.headers

    def ask(self, path, headers, body):
        with closing(HTTPConnection(self.server.upstream, timeout=60)) as connection:
            connection.request(self.command, path, body, dict(headers.items()))
            reply = connection.getresponse()
            return reply.status, reply.getheaders(), reply.read()

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() == "transfer-encoding":
                name, value = "Content-Length", len(body)
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
