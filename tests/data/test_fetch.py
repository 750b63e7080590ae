import base64
import hashlib
import logging
import shutil
import ssl
import subprocess
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from fitbrief.analyses.core.study import Data
from fitbrief.data import fetch as fetching
from fitbrief.data.errors import FitbriefError, InputError, MachineError
from fitbrief.data.fetch import fetch_url, redact_url
from fitbrief.reports.study.sources import locate_sources

BODY = b"a,b\n1,2\n"
SHA256 = hashlib.sha256(BODY).hexdigest()
SECRET = "hunter2"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status:  # 0 closes the connection without a response
            self.send_response(status)
            self.send_header("Content-Length", str(len(self.server.body)))
            self.send_header("Retry-After", self.server.retry_after)
            self.end_headers()
            self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("FITBRIEF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("FITBRIEF_DATA", raising=False)
    monkeypatch.setattr(fetching, "RETRY_PAUSE", 0)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.statuses, server.body, server.retry_after = [], [], BODY, "0"
        server.url = f"http://me:{SECRET}@127.0.0.1:{server.server_port}/table.csv?token={SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_pinned_file_is_downloaded_once_with_its_credentials(server):
    assert [fetch_url(server.url, sha256=SHA256).read_bytes() for _ in range(2)] == [BODY, BODY]
    assert server.requests == [
        (f"/table.csv?token={SECRET}", "Basic " + base64.b64encode(b"me:hunter2").decode())
    ]


def test_an_unpinned_file_is_never_stale(server):
    fetch_url(server.url)
    server.body = b"new"
    assert fetch_url(server.url).read_bytes() == b"new"
    server.statuses = [0]
    with pytest.raises(MachineError):
        fetch_url(server.url, retries=0)


def test_a_transient_failure_is_retried(server):
    server.statuses = [503, 0]
    assert fetch_url(server.url, retries=2).read_bytes() == BODY


@pytest.mark.parametrize(
    ("status", "sha256", "error_type", "message"),
    [
        (0, SHA256, MachineError, "save it as data.csv in a folder, and set FITBRIEF_DATA"),
        (404, None, InputError, "status 404"),
        (200, "0" * 64, InputError, "does not have the SHA-256"),
    ],
)
def test_a_failure_says_what_to_do_and_leaks_no_secret(
    server, tmp_path, caplog, status, sha256, error_type, message
):
    caplog.set_level(logging.DEBUG)
    server.statuses = [status]
    with pytest.raises(error_type, match=message) as exc_info:
        fetch_url(server.url, sha256=sha256, name="data.csv", retries=0)
    assert exc_info.value.__context__ is None
    written = (
        "".join(traceback.format_exception(exc_info.value)) + caplog.text + str(list(tmp_path.rglob("*")))
    )
    assert SECRET not in written
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_local_copy_is_checked_and_used_in_place_of_the_network(server, tmp_path, monkeypatch):
    monkeypatch.setenv("FITBRIEF_DATA", str(tmp_path))
    (tmp_path / "data.csv").write_bytes(BODY)
    assert fetch_url(server.url, sha256=SHA256, name="data.csv") == tmp_path / "data.csv"
    with pytest.raises(InputError, match="not the expected file"):
        fetch_url(server.url, sha256="0" * 64, name="data.csv")
    assert not server.requests


def test_a_local_file_is_used_only_where_it_is_named(server, tmp_path, monkeypatch):
    monkeypatch.setenv("FITBRIEF_DATA", str(tmp_path))
    (tmp_path / "table.csv").write_bytes(b"another table")
    assert fetch_url(server.url).read_bytes() == BODY


def test_a_name_cannot_leave_the_cache(server):
    with pytest.raises(FitbriefError, match="without a folder"):
        fetch_url(server.url, name="../table.csv")


@pytest.mark.parametrize("secret", ["", "token@", "me:pw@", "me:p@w@", "me:p/w#?@"])
def test_redacting_leaves_the_host_and_path(secret):
    assert (
        redact_url(f"https://{secret}example.org:8443/a/b.csv?key=1#x") == "https://example.org:8443/a/b.csv"
    )


@pytest.mark.parametrize(
    ("header", "pause"),
    [("7", 7), ("86400", 60), ("Fri, 31 Dec 2100 23:59:59 GMT", 60), ("soon", 0)],
)
def test_retry_after_is_honoured_up_to_a_minute(server, monkeypatch, header, pause):
    pauses = []
    monkeypatch.setattr(fetching, "time", SimpleNamespace(sleep=pauses.append))
    server.statuses, server.retry_after = [429], header
    assert fetch_url(server.url).read_bytes() == BODY
    assert pauses == [pause]


@pytest.mark.parametrize(
    "start", [b"HTTP/1.1 200 OK\r\nA: ", b"HTTP/1.1 200 OK\r\nContent-Length: 300\r\n\r\n"]
)
def test_a_server_that_sends_its_headers_or_its_body_slowly_is_timed_out(server, start):
    finished = threading.Event()

    class SlowHandler(Handler):
        def do_GET(self):
            self.wfile.write(start)
            for _ in range(300):
                if not finished.wait(0.01):
                    self.wfile.write(b"x")

    server.RequestHandlerClass = SlowHandler
    with pytest.raises(MachineError, match="little or nothing"):
        fetch_url(server.url, timeout=0.3, retries=0)
    finished.set()


def test_a_download_that_keeps_the_minimum_rate_may_exceed_the_timeout(server):
    class SteadyHandler(Handler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            for _ in range(60):
                time.sleep(0.025)
                self.wfile.write(bytes(10_000))

    server.RequestHandlerClass = SteadyHandler
    assert fetch_url(server.url, timeout=1, retries=0).stat().st_size == 600_000


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_certificate_failure_is_named_and_its_remedy_works(server, tmp_path, monkeypatch):
    openssl_command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem -subj /CN=test"
    subprocess.run(
        [*openssl_command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "own.pem", tmp_path / "key.pem")
    server.get_request = lambda: (context.wrap_socket(server.socket.accept()[0], server_side=True), None)
    url = server.url.replace("http:", "https:")
    with pytest.raises(MachineError, match=r"certificate of .* REQUESTS_CA_BUNDLE") as exc_info:
        fetch_url(url)
    assert SECRET not in str(exc_info.value)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "own.pem"))
    assert fetch_url(url).read_bytes() == BODY


@pytest.mark.parametrize(
    ("secret", "expected"), [("a+b/c=&", "a+b/c=&"), ("a%2Bb/c%3D", "a+b/c="), ("5%z%41", "5%z%41")]
)
def test_a_secret_is_encoded_once(server, monkeypatch, secret, expected):
    monkeypatch.setenv("FITBRIEF_TOKEN", secret)
    locate_sources(Data(url=f"http://127.0.0.1:{server.server_port}/t.csv?token=${{FITBRIEF_TOKEN}}"))
    assert parse_qs(urlsplit(server.requests[0][0]).query) == {"token": [expected]}
