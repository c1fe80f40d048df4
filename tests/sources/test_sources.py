import hashlib
import itertools
import os
import re
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.service.serving import wait_for
from tests.web import device
from wattpace.errors import InputError, MachineError, WattpaceError
from wattpace.service.agent.config import AgentConfig
from wattpace.service.agent.signals import open_signal
from wattpace.sources import WATTS, logins, open_source


def read(text, timeout_s=10, **environment):
    with closing(open_source(text, "--from", WATTS, environment)) as source:
        return source.read(timeout_s)


@pytest.fixture
def file_logins(tmp_path):
    def file_logins(origin, **keys):
        lines = [f'["{origin}"]', *(f'{key} = "{value}"' for key, value in keys.items())]
        (tmp_path / "logins.toml").write_text("\n".join(lines))
        return {"WATTPACE_LOGINS": str(tmp_path / "logins.toml")}

    return file_logins


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_programs_save_it(tmp_path, encoding):
    (tmp_path / "solar").write_text("spare: 1,5 kW\r\nused: 3 kW\r\n", encoding=encoding)
    assert read(f"file:{tmp_path}/solar#spare") == 1500


def test_the_agent_takes_any_source_from_beside_its_configuration(tmp_path):
    (tmp_path / "state").write_text('{"gain": 0.7}')
    for signal in "file:state#gain", "command:cat state #gain":
        assert open_signal(AgentConfig(token_file="t", folder=tmp_path, signal=signal))(10) == 0.7


@pytest.mark.parametrize(
    "command",
    [
        "printf 'a: 1\\nb: 7' #b",
        "echo x7 | sed 's#x##'",
        "echo 'no #1: 7 W'",
        'x=a7; echo "${x#a}" # the watts',
        "echo 7; echo noise >&2",
    ],
)
def test_only_a_shell_comment_names_a_commands_figure(command):
    assert read(f"command:{command}") == 7


@pytest.mark.parametrize("source", ["command:yes", "command:yes >&2", "file:/dev/zero"])
def test_endless_output_is_cut_off(source):
    with pytest.raises(MachineError, match="over 8,388,608 bytes"):
        read(source)


def test_a_pipe_with_no_writer_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="no figure"):
        read(f"file:{tmp_path}/pipe")


@pytest.mark.parametrize("silence", ["", "exec >&- 2>&-;"])
def test_a_hung_command_is_ended_with_all_that_it_started(tmp_path, silence):
    with pytest.raises(MachineError, match="did not finish"):
        read(f"command:{silence} sleep 99 & echo $! > {tmp_path}/pid; wait", 0.3)
    stat = tmp_path / f"/proc/{(tmp_path / 'pid').read_text().strip()}/stat"
    wait_for(lambda: not stat.exists() or ") Z" in stat.read_text())


@pytest.mark.parametrize("text", ["80W", "file:", "command: ", "ftp://host", "http://", "http:/x"])
def test_what_is_no_source_is_refused_by_its_place(text):
    with pytest.raises(InputError, match="--from"):
        read(text)


def drip(_):
    while True:
        time.sleep(0.02)
        yield b" "


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (503, "503 Service Unavailable"),
        (401, "WATTPACE_LOGINS"),
        (lambda _: itertools.repeat(b"1" * 2**16), "over 8,388,608 bytes"),
        (drip, "within 0.2 s"),
        ((302, {"Location": "/p?key=s3cret"}), "redirects"),
        (b"<html>Log in</html>", "no figure"),
    ],
)
def test_a_failing_page_is_named_without_its_secrets(page, words):
    with device({"/p?key=s3cret": page}) as plug:
        address = plug.url.replace("//", "//me:s3cret@") + "/p?key=s3cret"
        with pytest.raises(WattpaceError, match=words) as failure:
            read(address, 0.2 if page is drip else 10)
    assert plug.url in str(failure.value)
    assert "s3cret" not in f"{failure.value} {open_source(address, '')}"


def test_a_failing_command_is_not_quoted():
    with pytest.raises(MachineError, match=r"status 7 \(no http://plug/cm\)") as failure:
        read("command:echo no 'http://me:s3cret@plug/cm?password=s3cret' >&2; exit 7")
    assert "s3cret" not in str(failure.value)


def test_a_login_goes_to_its_own_server_and_no_other(file_logins):
    with device({"/": b"5"}) as other, device({"/new": {"watts": 9}}) as home:
        home.login = "Bearer s3cret"
        home.pages |= {"/old": (301, {"Location": "/new"}), "/away": (307, {"Location": other.url})}
        environment = file_logins(home.url, token="s3cret")
        assert read(f"{home.url}/old", **environment) == 9
        with pytest.raises(MachineError, match="has moved"):
            read(f"{home.url}/away", **environment)
        assert read(other.url, **environment) == 5
    assert other.requests == [("/", None)]


def test_a_plug_that_asks_for_a_digest_never_gets_the_password(file_logins):
    def sha(*parts):
        return hashlib.sha256(":".join(parts).encode()).hexdigest()

    def status(request):
        sent = dict(re.findall(r'(\w+)="?([^",]*)', request.headers["Authorization"] or ""))
        proof = [sent.get(key, "") for key in ("nc", "cnonce", "qop")]
        right = sha(sha("admin", "plug", "s3cret"), "abc", *proof, sha("GET", "/rpc"))
        challenge = 'Digest qop="auth", realm="plug", nonce="abc", algorithm=SHA-256'
        is_right = sent.get("response") == right
        return {"apower": 83.4} if is_right else (401, {"WWW-Authenticate": challenge})

    with device({"/rpc": status}) as plug:
        environment = file_logins(plug.url, user="admin", password="s3cret")
        assert read(f"{plug.url}/rpc", **environment) == 83.4
    assert not any("Basic" in str(header) for _, header in plug.requests)


def test_a_refused_login_rests_for_longer_each_time_or_until_it_changes(file_logins, monkeypatch):
    clock = SimpleNamespace(now_s=0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr(logins, "time", clock)
    with device({"/": b"5"}) as home:
        home.login, tried_s = "Bearer new", []
        environment = file_logins(home.url, token="old")
        sources = [open_source(home.url, "", None, environment) for _ in range(2)]
        for clock.now_s, source in itertools.product(range(0, 3000, 60), sources):
            with pytest.raises(MachineError, match="refused the login"):
                source.read()
            tried_s += [clock.now_s] * (len(home.requests) - len(tried_s))
        assert tried_s == [0, 120, 360, 840, 1800, 2760]
        file_logins(home.url, token="new")
        assert sources[0].read() == 5


@pytest.mark.parametrize(
    "text",
    ['token = "s3cret"', '[plug]\ntoken = "s3cret"', '["http://p"]\ns3cret = "x"', "s3cret s3cret"],
)
def test_a_wrong_logins_file_is_not_quoted(tmp_path, text):
    (tmp_path / "logins").write_text(text)
    with pytest.raises(InputError, match="logins") as refusal:
        open_source("http://127.0.0.1:1", "", None, {"WATTPACE_LOGINS": f"{tmp_path}/logins"})
    assert "s3cret" not in str(refusal.value)
