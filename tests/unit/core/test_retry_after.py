"""`Retry-After`, as real clients report it from a server on this host."""

import asyncio
import pickle
import threading
import time
import urllib.request
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError

import botocore.session
import pytest
from botocore.config import Config

from fractor_django import Retry, WorkResult
from fractor_django.core.policies.retry import next_attempt
from fractor_django.memory.runtime.serialization import Failure


class TooBusy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(429)
        self.send_header("RETRY-after", "120")
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture(scope="module")
def url():
    with HTTPServer(("127.0.0.1", 0), TooBusy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def by_urllib(url):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url)


def by_requests(url):
    with pytest.importorskip("requests").Session() as session:
        session.trust_env = False
        session.get(url).raise_for_status()


def by_httpx(url):
    pytest.importorskip("httpx").get(url, trust_env=False).raise_for_status()


def by_aiohttp(url):
    async def get():
        async with pytest.importorskip("aiohttp").ClientSession(raise_for_status=True) as session:
            await session.get(url)

    asyncio.run(get())


def by_botocore(url):
    config = Config(retries={"total_max_attempts": 1}, proxies={}, defaults_mode="standard")
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    session = botocore.session.Session()
    session.create_client("s3", "us-east-1", endpoint_url=url, config=config, **keys).list_buckets()


def refusal(header):
    return HTTPError("", 503, "", {"Retry-After": header}, None)


def wait_after(error, failures=0, **options):
    retry, result = Retry(**{"delay": 5, "jitter": False, **options}), WorkResult(error=error)
    return next_attempt(retry, result, retry.covers(result), False, failures, 0)[0]


@pytest.mark.parametrize("get", [by_urllib, by_requests, by_httpx, by_aiohttp, by_botocore])
def test_a_clients_error_is_retried_no_sooner_than_the_server_asks(url, get):
    with pytest.raises(Exception, match="429") as caught:
        get(url)
    assert wait_after(caught.value, on="network", max_delay=10) == 120


@pytest.mark.parametrize(
    ("header", "wait"),
    [
        *[(" 60 ", 60), ("7.5", 7.5), ("1", 5), ("9" * 400, 365 * 86400)],
        *[(header, 5) for header in ("", "-9", "nan", "soon", "Sun, 06 Nov 1994 08:49:37 GMT")],
    ],
)
def test_the_header_can_only_lengthen_the_wait(header, wait):
    assert wait_after(refusal(header)) == wait


def test_the_header_may_be_a_date():
    assert 3000 < wait_after(refusal(formatdate(time.time() + 3600, usegmt=True))) <= 3600


def test_jitter_never_shortens_the_wait():
    waits = {wait_after(refusal("60"), jitter=True) for _ in range(50)}
    assert 60 <= min(waits) < max(waits) <= 66


def test_the_header_is_found_on_a_cause_and_gives_no_extra_attempt():
    error = RuntimeError()
    error.__cause__ = refusal("60")
    assert (wait_after(error), wait_after(error, failures=2)) == (60, None)


def test_the_wait_leaves_a_child_whose_error_cannot():
    failure = pickle.loads(pickle.dumps(Failure(WorkResult(error=refusal("60")))))
    assert failure.result.retry_after == 60
