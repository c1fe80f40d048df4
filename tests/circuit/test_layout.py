import re
import ssl
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from wattpace.circuit.layout import Layout, LimitKeys
from wattpace.circuit.limits import Limit
from wattpace.circuit.tls import own_certificate, trust_in
from wattpace.errors import InputError
from wattpace.transport.tokens import new_token

TOP = 'cap = "1kW"\ntoken_file = "nodes.token"\n'
NODE = '[nodes.a]\nurl = "https://a:8760"\n'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "nodes.token").write_text(new_token())

    def read(text):
        (tmp_path / "circuit.toml").write_text(text)
        return Layout.read(tmp_path / "circuit.toml")

    return read


def test_the_manuals_file_is_read(read):
    manual = (Path(__file__).parents[2] / "docs/circuit.md").read_text()
    layout = read(re.search(r"```toml\n(.*?)```", manual, re.S)[1])
    assert (layout.root, layout.limits["left"].cap) == ("feed", 2200)
    batch = layout.members["batch1"]
    assert (batch.limits, batch.guaranteed_w) == (("feed", "right"), 200)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (NODE, "give either a cap"),
        ("cap = 5\n" + NODE, "the node a: token_file is missing"),
        (TOP + NODE + "prioriti = 1", "did you mean 'priority'"),
        (TOP + NODE + 'under = "pdu"', "the node a is under 'pdu'"),
        (TOP + NODE + "weight = 0", "weight is 0"),
        (TOP + NODE + 'guaranteed = "2kW"', "guaranteed 2000 W of its 1000 W"),
        (TOP + NODE + NODE.replace(".a]", ".b]"), "a and b have one url"),
        (TOP + NODE.replace("https", "http"), "would expose the token"),
        (TOP + NODE.replace(".a]", '."<b>"]'), "will not do"),
        (
            TOP + '[limits.x]\ncap = 5\nunder = "y"\n[limits.y]\ncap = 5\nunder = "x"',
            "under itself",
        ),
        (TOP + '[limits.x]\nschedule = "25:00=5W"', "limits x: schedule holds"),
        (TOP + 'cap_from = "file:spare"', "needs a fallback"),
    ],
)
def test_a_mistake_is_named(read, text, words):
    with pytest.raises(InputError, match=f"circuit.toml: .*{words}"):
        read(text)


@pytest.mark.parametrize(
    ("spare", "caps_w"),
    [("0.7 kW", (700, 300)), ("5000", (1000, 300)), ("0", (0, 0)), ("", (300, 300))],
)
def test_a_source_lowers_a_cap_and_its_fallback_stands_in(tmp_path, spare, caps_w):
    (tmp_path / "spare").write_text(spare)
    keys = LimitKeys(cap=1000, cap_from="file:spare", fallback=300)
    with closing(Limit("solar", keys, tmp_path)) as limit:
        assert limit.caps(keys.caps(), None, len) == pytest.approx(caps_w, abs=0.01)


@pytest.mark.parametrize(("in_s", "now_w"), [(4, 200), (60, 900)])
def test_a_schedules_drop_is_met_in_advance(in_s, now_w):
    rise, drop = (f"{datetime.now() + timedelta(seconds=s):%H:%M:%S}" for s in (-60, in_s))
    keys = LimitKeys(schedule=f"{rise}=900W,{drop}=200W")
    assert Limit("night", keys, None).caps(keys.caps(), None, len) == (now_w, 200)


def test_a_dead_meter_is_refused(tmp_path):
    with pytest.raises(InputError, match="the limit feed: its meter cannot be used: cannot read"):
        Limit("feed", LimitKeys(cap=1000, meter="file:absent"), tmp_path)


def test_only_the_tokens_own_certificate_is_trusted():
    def shake_hands(client_token):
        there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = trust_in(client_token).wrap_bio(back, there)
        for end in client, context.wrap_bio(there, back, server_side=True):
            with pytest.raises(ssl.SSLWantReadError):
                end.do_handshake()
        client.do_handshake()

    token, context = new_token(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with own_certificate(token) as certificate:
        context.load_cert_chain(certificate)
    shake_hands(token)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(new_token())
