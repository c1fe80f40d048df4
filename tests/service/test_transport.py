import socket

import httpx2
import pytest
from fastapi import Request
from pydantic import BaseModel

from tests.service.serving import self_signed, served
from wattpace.errors import InputError
from wattpace.transport import serving
from wattpace.transport.app import Caller, caller, new_app, read_body
from wattpace.transport.client import Client, ServiceError
from wattpace.transport.serving import Listener
from wattpace.transport.tokens import digest, new_token, read_token

OWNER, GUEST, SLOW = new_token(), new_token(), new_token()


class Sum(BaseModel):
    terms: list[int]


def adding_app():
    callers = {
        digest(OWNER): Caller("ann", "owner"),
        digest(GUEST): Caller("bob", "guest"),
        digest(SLOW): Caller("cy", "owner", requests_per_s=0.3),
    }
    app = new_app(callers.get, most_body_bytes=1000)

    @app.get("/name")
    async def name(request: Request):
        return caller(request, "owner", "guest").name

    @app.post("/sum")
    async def add(request: Request):
        caller(request, "owner")
        return sum((await read_body(request, Sum)).terms)

    return app


@pytest.fixture(scope="module")
def url():
    with served(Listener("127.0.0.1:0"), adding_app()) as url:
        yield url


@pytest.mark.parametrize(
    ("token", "body", "status", "words"),
    [
        (new_token(), {"terms": [1]}, 401, "missing, wrong or revoked"),
        (GUEST, {"terms": [1]}, 403, "owner token"),
        (OWNER, {"terms": [1, "x"]}, 400, "terms.1"),
        (OWNER, {"terms": [1] * 1000}, 413, "1,000 bytes"),
    ],
    ids=["unknown", "role", "bad", "large"],
)
def test_refusals_say_why(url, token, body, status, words):
    with pytest.raises(ServiceError, match=words) as refusal:
        Client(url, token).post("/sum", body)
    assert refusal.value.status == status


def test_a_body_of_unstated_length_is_limited_too(url):
    headers = {"Authorization": f"Bearer {OWNER}"}
    answer = httpx2.post(f"{url}/sum", content=iter([b" " * 600] * 3), headers=headers)
    assert answer.status_code == 413


def test_a_browsers_login_may_read_but_not_write(url):
    assert httpx2.get(f"{url}/name", auth=("", OWNER)).json() == "ann"
    assert httpx2.post(f"{url}/sum", json={"terms": []}, auth=("", OWNER)).status_code == 401


def test_one_callers_excess_or_wrong_tokens_hold_up_nobody_else():
    with served(Listener("127.0.0.1:0"), adding_app()) as url, httpx2.Client() as http:
        for token, first in (SLOW, 200), ("wrong", 401):
            statuses = [http.get(f"{url}/name", auth=("", token)).status_code for _ in range(60)]
            assert statuses[0] == first
            assert 429 in statuses
        assert Client(url, OWNER).post("/sum", {"terms": [1, 2]}) == 3


@pytest.mark.parametrize(
    "sent", [b"", b"GET /name HT", b"GET /name HTTP/1.1\r\nX: " + b"x" * 20_000]
)
def test_headers_that_never_end_are_cut_off(url, sent, monkeypatch):
    monkeypatch.setattr(serving, "_HEAD_TIMEOUT_S", 60 if len(sent) > 100 else 0.1)
    with socket.create_connection(("127.0.0.1", httpx2.URL(url).port), timeout=20) as connection:
        connection.sendall(sent)
        assert connection.recv(12) in (b"", b"HTTP/1.1 400")


def test_tls_is_verified(tmp_path):
    certificate, key = self_signed(tmp_path)
    with served(Listener("127.0.0.1:0", certificate, key), adding_app()) as url:
        assert Client(url, GUEST, ca_file=certificate).get("/name") == "bob"
        with pytest.raises(ServiceError, match="certificate to trust"):
            Client(url, GUEST).get("/name")


def test_only_loopback_may_go_without_tls():
    with pytest.raises(InputError, match="needs TLS"):
        Listener("rack.invalid:8750")
    with pytest.raises(InputError, match="expose the token"):
        Client("http://rack.invalid:8750", OWNER)


def test_token_files_as_editors_save_them(tmp_path):
    path = tmp_path / "token"
    path.write_bytes(f"\ufeff{OWNER}\r\n".encode())
    assert read_token(path) == OWNER
    path.write_text("secret words")
    with pytest.raises(InputError, match="holds no token") as refusal:
        read_token(path)
    assert "secret" not in str(refusal.value)
