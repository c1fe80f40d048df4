import json
import os
import re
import subprocess

import pytest

from tests.machine.emulator import Server, put, put_zone
from wattpace.cli.server.doctor import doctor
from wattpace.machine import survey as surveying
from wattpace.machine.sensors import counters
from wattpace.machine.survey import survey


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(counters, "STALLED_S", 0.05)
    monkeypatch.setattr(surveying, "_GLANCE_S", 0.02)


def test_every_capture_gives_its_facts(captures, unpack):
    for capture in captures["machines"]:
        facts, expected = survey(unpack(capture["file"].split(".")[0])), capture["expected"]
        found = {
            "online_cpus": facts["cpus"],
            "online_list": facts["online"],
            "physical_cores": facts["cores"],
            "sockets": facts["sockets"],
            "cpufreq_driver": facts["cpufreq"]["driver"],
            "cpufreq_policies": facts["cpufreq"]["policies"],
            "cpufreq_ranges": facts["cpufreq"]["ranges"],
            "cpufreq_governors": facts["cpufreq"]["governors"],
            "uncore_domains": facts["uncore"],
            "rapl_zones": facts["rapl_zones"],
        }
        for key in expected.keys() & found.keys():
            assert found[key] == expected[key], (capture["file"], key)
        assert ("cpu_ghz" in facts["knobs"]) == bool(expected.get("cpufreq_driver"))
        assert ("uncore_ghz" in facts["knobs"]) == bool(expected.get("uncore_domains"))
        assert bool(facts["sensors"]) == bool(expected.get("rapl_zones") or expected.get("hwmon"))
        for ghz in facts["knobs"].get("cpu_ghz", []):
            assert expected["cpufreq_min_khz"] <= round(ghz * 1e6) <= expected["cpufreq_max_khz"]


def test_doctor_reports_and_writes_nothing(wattpace, tmp_path):
    server = Server(tmp_path / "root", [[(0, 2), (1, 3)], [(4, 6), (5, 7)]])
    before = server.knob_files()
    facts = json.loads(wattpace("doctor", "--root", server.root, "--json").stdout)
    assert (facts["cpus"], facts["cores"], facts["sockets"]) == (8, 4, 2)
    assert [facts["knobs"][name] for name in ("smt", "sockets", "cores")] == [
        [0, 1],
        [1, 2],
        [1, 2],
    ]
    assert facts["knobs"]["cpu_ghz"][-1] == 3.0
    assert server.knob_files() == before


def test_doctor_ends_with_a_command_that_works(wattpace, tmp_path):
    with Server(tmp_path / "my root").powered() as server:
        said = wattpace("doctor", "--root", server.root).stdout
        assert re.search(r"rapl +\d+\.\d W, of RAPL package-0 \+ dram \(the default\)", said)
        command = said.splitlines()[-1].replace("sleep 5", "true").replace("sudo ", "")
        environment = os.environ | {"WATTPACE_STATE_DIR": str(tmp_path / "state")}
        subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=environment)


def test_doctor_reads_a_named_meter_and_does_not_repeat_its_login(tmp_path, capsys):
    (tmp_path / "sys").mkdir()
    doctor(sensor=["command:echo 83,4 W; : s3cret"], root=tmp_path)
    said = capsys.readouterr().out
    assert "83.4 W" in said
    assert "s3cret" not in said
    doctor(sensor=["command:exit 3"], root=tmp_path)
    assert re.search(r"no reading.*status 3.*--sensor model.*\n$", capsys.readouterr().out, re.S)


def test_a_dead_meter_is_listed_but_is_not_the_default(tmp_path):
    put(tmp_path / "sys/class/hwmon/hwmon0", name="power_meter", power1_average=0)
    [meter] = survey(tmp_path)["sensors"]
    assert (meter["default"], meter["watts"]) == (False, None)


def test_the_lowest_limit_of_a_package_is_shown(tmp_path):
    for zone, watts, is_on in ("intel-rapl:0", 35, 1), ("intel-rapl-mmio:0", 14, 1):
        limit = {"constraint_0_name": "long_term", "constraint_0_power_limit_uw": watts * 10**6}
        folder = put_zone(tmp_path, zone, "package-0", enabled=is_on, **limit)
    assert survey(tmp_path)["rapl_limits_w"] == {"package-0": 14}
    put(folder, enabled=0)
    assert survey(tmp_path)["rapl_limits_w"] == {"package-0": 35}


@pytest.mark.parametrize(
    ("cpuinfo", "rapl", "uncore"),
    [
        ("vendor_id: GenuineIntel\nflags: fpu", "modprobe intel_rapl_msr", "modprobe intel_unc"),
        ("vendor_id: GenuineIntel\nflags: fpu hypervisor", "virtual machine", "virtual machine"),
        ("vendor_id: AuthenticAMD\nflags: fpu", "modprobe intel_rapl_msr", "only Intel's"),
        ("CPU implementer: 0x41", "only Intel's and AMD's", "only Intel's"),
    ],
)
def test_a_remedy_fits_the_machine(tmp_path, cpuinfo, rapl, uncore):
    (tmp_path / "sys").mkdir()
    put(tmp_path / "proc", cpuinfo=cpuinfo)
    lacks = survey(tmp_path)["lacks"]
    assert rapl in lacks["rapl"]
    assert uncore in lacks["uncore_ghz"]
    assert "modprobe" not in lacks["hwmon"]
    assert "driver" not in lacks["nvml"]


def test_a_containers_mask_is_not_taken_for_a_lack_of_privilege(tmp_path):
    put(tmp_path / "sys/class/powercap")
    (tmp_path / "sys/class/powercap/intel-rapl:0").symlink_to("../../devices/virtual/gone")
    remedy = survey(tmp_path)["lacks"]["sensor"]
    assert "container" in remedy
    assert "sudo" not in remedy


@pytest.mark.parametrize(("user", "says_sudo"), [(0, False), (1000, True)])
def test_only_someone_who_is_not_root_is_told_to_use_sudo(tmp_path, monkeypatch, user, says_sudo):
    Server(tmp_path)
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    lacks = survey(tmp_path)["lacks"]
    assert {"sudo" in lacks[name] for name in ("sensor", "cpu_ghz", "backstop")} == {says_sudo}


def test_doctor_refuses_a_root_without_sys(wattpace, tmp_path):
    assert wattpace("doctor", "--root", tmp_path).returncode == 2
