import fcntl
import json
import os
import pty
import shutil
import socket
import struct
import subprocess
import sys
import termios
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.governor.rig import TASK_CLOCK
from tests.governor.runs import eventually
from tests.operate.services import MODEL, BusyServer
from wattpace.errors import MachineError
from wattpace.machine.progress.perf import Everything, PerfCounter
from wattpace.transport.client import Client, ServiceError

METRICS = ["--metrics=127.0.0.1:0", "--metrics-token-file=token"]
SCRAPE = """
global: {scrape_interval: 200ms}
scrape_configs:
  - job_name: wattpace
    authorization: {credentials_file: token}
    static_configs: [{targets: ["%s"]}]
"""
DEPLOY = Path(__file__).parents[2] / "deploy"


def scrape(url, token):
    request = urllib.request.Request(f"{url}/metrics", headers={"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return answer.read().decode()


@pytest.mark.skipif(not shutil.which("prometheus"), reason="install prometheus")
def test_a_real_prometheus_scrapes_the_daemon(launch, tmp_path):
    with BusyServer(tmp_path / "root").powered() as machine:
        target = ["--machine", "--root", machine.root, "--interval=0.2"]
        daemon = launch("daemon", *target, "--cap=70W", *METRICS)
        (tmp_path / "prometheus.yml").write_text(SCRAPE % daemon.url().removeprefix("http://"))
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        prometheus = subprocess.Popen(
            [*command, f"--web.listen-address={address}"], cwd=tmp_path, stderr=subprocess.DEVNULL
        )

        def series(query):
            with closing(Client(f"http://{address}", "none")) as client, suppress(ServiceError):
                return client.get("/api/v1/query", query=query)["data"]["result"]

        try:
            (power,) = eventually(lambda: series("wattpace_power_watts"))
            assert power["metric"]["watts_are"] == "measured"
            assert 30 < float(power["value"][1]) < 110
            assert series("wattpace_cap_watts")[0]["value"][1] == "70"
            knobs = {one["metric"]["knob"] for one in series("wattpace_setting")}
            assert knobs == {"cpu_ghz", "uncore_ghz"}
        finally:
            prometheus.kill()
            prometheus.wait()
        assert daemon.stop() == 0


def test_a_run_can_be_watched_and_scraped(launch, wattpace, tmp_path):
    run = launch("run", "--observe", "--cap=500W", *MODEL, "--interval=0.1", *METRICS, "--", "cat")
    run.shows(lambda now: now.watts)
    assert "W (estimated), cap 500 W" in wattpace("watch", "--state-dir=state").stdout
    text = scrape(run.url(), (tmp_path / "token").read_text().strip())
    assert 'wattpace_power_watts{watts_are="estimated"}' in text
    assert (tmp_path / "token").stat().st_mode & 0o077 == 0
    with pytest.raises(OSError, match="401"):
        scrape(run.url(), "wrong")
    if shutil.which("promtool"):
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    assert run.finish() == 0
    assert json.loads(wattpace("watch", "--json", "--state-dir=state").stdout) == {"governors": []}


def test_the_status_line_goes_to_the_terminal_and_not_into_the_jobs_output(tmp_path):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    options = ["--observe", "--live", "--interval=0.1", "--state-dir=state", *MODEL]
    run = subprocess.run(
        [sys.executable, "-m", "wattpace", "run", *options, "--", "sh", "-c", "sleep .5; echo hi"],
        cwd=tmp_path,
        capture_output=True,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(terminal, termios.TIOCSCTTY, 0),
        check=True,
    )
    drawn = b""
    while b"\033[r" not in drawn:  # the row is given back
        drawn += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert (run.stdout, b"\033" in run.stderr) == (b"hi\n", False)
    assert b"\033[1;23r\033[24;1H" in drawn and b"W (estimated)" in drawn


def test_a_counter_on_every_cpu_sees_any_process():
    try:
        counter = PerfCounter(Everything(os.sched_getaffinity(0)), [TASK_CLOCK._replace(config=2)])
    except MachineError as error:
        pytest.skip(str(error))
    with closing(counter):
        subprocess.run([sys.executable, "-Sc", "bytearray(10**6)"], check=True)
        assert counter.count() > 100  # page faults
