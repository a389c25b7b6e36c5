"""A server on loopback that refreshes made-up logins.

Most agents have no setting for its address, so it is also their proxy, and answers in place of any host.
"""

import base64
import contextlib
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOSTS = ("platform.claude.com", "oauth2.googleapis.com", "auth.openai.com")


def jwt(**claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with (
            contextlib.suppress(OSError),
            self.server.tls.wrap_socket(self.request, server_side=True) as inner,
        ):
            Handler(inner, self.client_address, self.server)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if b"old-refresh" not in body and not self.path.startswith("/tokeninfo"):
            self.send_error(404)
            return
        tokens = {
            "access_token": self.server.access_token,
            "refresh_token": "new-refresh",
            "expires_in": 36000,
            "scope": "user:inference user:profile",
        }
        answer = json.dumps(tokens).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


class TokenServer(ThreadingHTTPServer):
    access_token = jwt(exp=2**32)

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        certificate, key = folder / "certificate.pem", folder / "key.pem"
        names = "subjectAltName=" + ",".join(f"DNS:{host}" for host in HOSTS)
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=mock"]
        subprocess.run(
            [*request, "-addext", names, "-out", certificate, "-keyout", key], check=True, capture_output=True
        )
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate, key)
        url = f"http://127.0.0.1:{self.server_port}"
        self.variables = {
            "HTTPS_PROXY": url,
            "NO_PROXY": "127.0.0.1,localhost",
            "NODE_EXTRA_CA_CERTS": str(certificate),
            "CODEX_REFRESH_TOKEN_URL_OVERRIDE": url,
        }
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
