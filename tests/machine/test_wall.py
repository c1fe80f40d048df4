"""Wall meters, against the protocols' real servers on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from tests.service.serving import wait_for
from wattpace.errors import InputError, MachineError
from wattpace.machine.grant import Grant
from wattpace.machine.sensors import ipmi, wall
from wattpace.machine.sensors.choice import SensorOptions, first_reading, open_sensor
from wattpace.machine.topology import Topology
from wattpace.sources.shell import ShellCommand

# Debian's upsd on the PATH is a script that obeys the machine's own configuration.
PATH = f"/lib/nut:/usr/libexec/nut:{os.environ['PATH']}:/usr/sbin"
OUTLET = "1.3.6.1.4.1.8072.9999.1"  # Net-SNMP's range for experiments


def programs(*names):
    found = [shutil.which(name, path=PATH) for name in names]
    return found if all(found) else pytest.skip(f"needs {', '.join(names)}")


def free_port(kind=socket.SOCK_DGRAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, folder, **variables):
    with (folder / "log").open("a") as log:
        options = {"cwd": folder, "env": os.environ | variables, "stdout": log, "stderr": log}
        with subprocess.Popen(command, stdin=subprocess.PIPE, **options) as process:
            try:
                yield
            finally:
                process.kill()


def wait_until_bound(port):
    wait_for(lambda: f"0100007F:{port:04X}" in Path("/proc/net/udp").read_text())


def logins(folder, origin, **keys):
    lines = [f'["{origin}"]', *(f"{key} = '{value}'" for key, value in keys.items())]
    (folder / "logins.toml").write_text("\n".join(lines))
    return {"WATTPACE_LOGINS": str(folder / "logins.toml")}


def sensor(spec, **environment):
    options = SensorOptions([spec], interval_s=0.1, environment=environment)
    return closing(open_sensor(options, Grant(Path("/nowhere"), Topology({}), frozenset([0]))))


@pytest.fixture
def commands(monkeypatch):
    """The line of each command that is run."""
    lines, real = [], ShellCommand.output

    def output(command, *arguments):
        lines.append(command._line)
        return real(command, *arguments)

    monkeypatch.setattr(ShellCommand, "output", output)
    return lines


@pytest.fixture(scope="module")
def upsd():
    server, driver, _ = programs("upsd", "dummy-ups", "upsc")
    units = {
        "rack": "ups.load: 20\nups.power: 400\nups.realpower: 332\nups.realpower.nominal: 1800\n",
        "desk": "ups.load: 15\nups.realpower.nominal: 900\n",
    }
    port, user = free_port(socket.SOCK_STREAM), getpass.getuser()
    with ExitStack() as stack:
        # A short path, as sockets are made in it.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        places = dict.fromkeys(["NUT_CONFPATH", "NUT_STATEPATH", "NUT_ALTPIDPATH"], str(folder))
        sections = [f"[{name}]\ndriver = dummy-ups\nport = {name}.dev\n" for name in units]
        (folder / "ups.conf").write_text("".join(sections))
        (folder / "upsd.conf").write_text(f"LISTEN 127.0.0.1 {port}\n")
        (folder / "upsd.users").touch()
        for name, variables in units.items():
            (folder / f"{name}.dev").write_text(f"ups.status: OL\n{variables}")
            stack.enter_context(running([driver, "-F", "-a", name, "-u", user], folder, **places))
        wait_for(lambda: all((folder / f"dummy-ups-{name}").exists() for name in units))
        stack.enter_context(running([server, "-F", "-u", user], folder, **places))
        for name in units:
            ask = ["upsc", f"{name}@127.0.0.1:{port}", "ups.realpower.nominal"]
            wait_for(lambda ask=ask: subprocess.run(ask, capture_output=True).stdout)
        yield f"127.0.0.1:{port}"


def test_a_ups_gives_its_watts(upsd):
    with sensor(f"nut:rack@{upsd}") as ups:
        assert (first_reading(ups), ups.estimated) == (332, False)
    with pytest.raises(MachineError, match="Unknown UPS"):
        sensor(f"nut:other@{upsd}")


def test_a_ups_that_knows_only_its_load_is_estimated_on_request(upsd):
    with pytest.raises(MachineError, match="does not report its watts") as refusal:
        sensor(f"nut:desk@{upsd}")
    with sensor(str(refusal.value).split("'")[1]) as ups:
        assert (first_reading(ups), ups.estimated) == (135, True)


@pytest.fixture(scope="module")
def ipmi_sim(tmp_path_factory):
    simulator, compiler, _ = programs("ipmi_sim", "cc", "ipmitool")
    folder, port = tmp_path_factory.mktemp("bmc"), free_port()
    source = Path(__file__).with_name("dcmi.c")
    subprocess.run([compiler, "-shared", "-fPIC", "-o", folder / "dcmi.so", source], check=True)
    (folder / "lan.conf").write_text(
        f'name "bmc"\nloadlib "{folder}/dcmi.so" ""\nset_working_mc 0x20\n'
        f"startlan 1\naddr 127.0.0.1 {port}\npriv_limit admin\nallowed_auths_admin md5\n"
        f'guid {"a1" * 16}\nendlan\nuser 2 true "reader" "s3;cret" admin 10 md5\n'
    )
    (folder / "setup").write_text(
        "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 1 1 1 0x9f 1 1\nmc_enable 0x20\n"
    )
    with running([simulator, "-c", "lan.conf", "-f", "setup", "-s", ".", "-n", "-p"], folder):
        wait_until_bound(port)
        yield f"127.0.0.1:{port}", folder / "watts"


def test_a_bmc_gives_its_reading_of_the_moment(ipmi_sim, tmp_path, commands):
    address, watts = ipmi_sim
    environment = logins(tmp_path, f"ipmi://{address}", user="reader", password="s3;cret")
    watts.write_text("412")
    with sensor(f"ipmi:{address}", **environment) as bmc:
        assert first_reading(bmc) == 412
    watts.write_text("0")
    with pytest.raises(MachineError, match="deactivated"):
        ipmi.open_bmc(address, environment).read_w()
    assert "cret" not in str(commands)


@pytest.mark.parametrize(("user", "password"), [("reader", "wrong"), ("nobody", "s3;cret")])
def test_a_refused_ipmi_login_rests_until_it_is_mended(
    ipmi_sim, tmp_path, commands, user, password
):
    address, watts = ipmi_sim
    watts.write_text("412")
    bmc = ipmi.open_bmc(
        address, logins(tmp_path, f"ipmi://{address}", user=user, password=password)
    )
    for has_rested in False, True, True:
        commands.clear()
        with pytest.raises(MachineError, match="refused the login"):
            bmc.read_w()
        assert (not commands) == has_rested
    logins(tmp_path, f"ipmi://{address}", user="reader", password="s3;cret")
    assert bmc.read_w() == 412


@pytest.fixture(scope="module")
def snmpd(tmp_path_factory):
    agent, _ = programs("snmpd", "snmpget")
    folder, port = tmp_path_factory.mktemp("pdu"), free_port()
    values = ["uinteger 1685", "integer 0", 'octet_str "0.21 kW"']
    (folder / "agent.conf").write_text(
        "rocommunity s3cret 127.0.0.1\ncreateUser reader SHA s3cret-one AES s3cret-two\n"
        "rouser reader priv\n"
        + "".join(f"override .{OUTLET}.{at} {value}\n" for at, value in enumerate(values))
    )
    modules = "override,vacm_conf,usmConf"  # others would listen, or look at this machine
    command = [agent, "-f", "-C", "-c", "agent.conf", "-I", modules, f"udp:127.0.0.1:{port}"]
    with running(command, folder, SNMP_PERSISTENT_DIR=str(folder), MIBS=""):
        wait_until_bound(port)
        yield f"127.0.0.1:{port}"


def test_a_pdus_outlets_are_scaled_and_added(snmpd, tmp_path, commands):
    environment = logins(tmp_path, f"snmp://{snmpd}", community="s3cret")
    outlets = [f"snmp:{snmpd}/{OUTLET}.{ending}" for ending in ("0#*0.1", "1", "2")]
    with sensor("+".join(outlets), **environment) as pdu:
        assert first_reading(pdu) == pytest.approx(168.5 + 0 + 210)
    with pytest.raises(MachineError, match="has no object"):
        wall.open_pdu(f"{snmpd}/{OUTLET}.9", environment).read_w()
    assert "s3cret" not in str(commands)


def test_snmp_version_3_comes_from_the_clients_own_configuration(snmpd, tmp_path, monkeypatch):
    monkeypatch.setenv("SNMPCONFPATH", str(tmp_path))
    monkeypatch.setenv("SNMP_PERSISTENT_DIR", str(tmp_path))
    pdu = wall.open_pdu(f"{snmpd}/{OUTLET}.0", {})
    with pytest.raises(MachineError, match="WATTPACE_LOGINS"):
        pdu.read_w()
    (tmp_path / "snmp.conf").write_text(
        "defVersion 3\ndefSecurityName reader\ndefSecurityLevel authPriv\ndefAuthType SHA\n"
        "defAuthPassphrase s3cret-one\ndefPrivType AES\ndefPrivPassphrase s3cret-two\n"
    )
    assert pdu.read_w() == 1685


@pytest.mark.parametrize(
    "spec", ["nut", "nut:-l", "nut:a b", "ipmi:me:s3cret@h", "ipmi:-x", "snmp:s3cret@h/1", "snmp:h"]
)
def test_a_malformed_meter_runs_nothing_and_is_not_quoted(spec, commands):
    with pytest.raises(InputError, match="--sensor") as refusal:
        sensor(spec)
    assert not commands
    assert "s3cret" not in str(refusal.value)


def test_a_missing_client_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MachineError, match=r"needs upsc.*nut-client"):
        sensor("nut:rack")
