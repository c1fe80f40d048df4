import base64
import json
import shutil
import ssl
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from wattpace.errors import InputError, MachineError
from wattpace.machine.sensors.choice import first_reading
from wattpace.machine.sensors.redfish import RedfishClient, watts_in

CHASSIS = "/redfish/v1/Chassis"
LOGIN = "Basic " + base64.b64encode(b"reader:s3cret").decode()


def link(path):
    return {"@odata.id": f"{CHASSIS}/{path}"}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the test's certificate")
    file = tmp_path_factory.mktemp("tls") / "bmc.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bmc"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", file, "-out", file]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    return file


@pytest.fixture
def bmc(certificate, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            found = 200 if self.path in server.resources else 404
            self.send_response(found if self.headers["Authorization"] == LOGIN else 401)
            self.end_headers()
            self.wfile.write(json.dumps(server.resources.get(self.path)).encode())

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.requests, server.url = 0, f"https://127.0.0.1:{server.server_port}"
        server.resources = {
            CHASSIS: {"Members": [link("Bay"), link("Self")]},
            f"{CHASSIS}/Bay": {"Power": link("Bay/Power")},
            f"{CHASSIS}/Self": {"Power": link("Self/P"), "EnvironmentMetrics": link("Self/E")},
            f"{CHASSIS}/Self/P": {"PowerControl": [{"PowerConsumedWatts": w} for w in (250, 90)]},
            f"{CHASSIS}/Self/E": {"PowerWatts": {"Reading": 254.5}},
        }
        (tmp_path / "password").write_bytes(b"s3cret\r\n")
        server.environment = {
            "WATTPACE_REDFISH_USER": "reader",
            "WATTPACE_REDFISH_PASSWORD_FILE": str(tmp_path / "password"),
            "WATTPACE_REDFISH_CA": str(certificate),
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def client(bmc, **changes):
    return closing(RedfishClient.from_environment(bmc.url, bmc.environment | changes))


def test_every_captured_reply_gives_its_watts_or_unknown(captures, reference_data):
    for reply in captures["redfish"]:
        resource = json.loads((reference_data / "machines" / reply["file"]).read_text())
        assert watts_in(resource) == reply["expected"].get("watts"), reply["file"]


def test_the_new_schema_comes_first_and_null_is_unknown(bmc):
    with client(bmc) as redfish:
        assert redfish.watts() == 254.5
        bmc.resources[f"{CHASSIS}/Self/E"] = {"PowerWatts": {"Reading": None}}
        assert redfish.watts() is None
    with client(bmc) as redfish, closing(redfish.sensor()) as sensor:
        assert first_reading(sensor) == 250


def test_an_unknown_certificate_gets_no_password(bmc):
    with client(bmc, WATTPACE_REDFISH_CA="") as redfish, pytest.raises(MachineError, match="_CA"):
        redfish.watts()
    assert bmc.requests == 0


def test_a_refused_login_is_not_repeated(bmc):
    with client(bmc, WATTPACE_REDFISH_USER="stranger") as redfish:
        for _ in range(3):
            with pytest.raises(MachineError, match="refused the login"):
                redfish.watts()
    assert bmc.requests == 1


@pytest.mark.parametrize("url", ["https://me:s3cret@bmc.invalid", "http://bmc.invalid", "https://"])
def test_an_address_that_would_leak_the_login_is_refused(url):
    with pytest.raises(InputError) as refusal:
        RedfishClient(url)
    assert "s3cret" not in str(refusal.value)
