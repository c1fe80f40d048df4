import json

from tests.machine.emulator import Server
from wattpace.machine.survey import survey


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
    assert "(the default)" in wattpace("doctor", "--root", server.root).stdout
    assert server.knob_files() == before


def test_doctor_names_a_remedy_for_a_bare_machine(wattpace, tmp_path):
    assert wattpace("doctor", "--root", tmp_path).returncode == 2
    (tmp_path / "sys").mkdir()
    assert "modprobe intel_rapl_msr" in wattpace("doctor", "--root", tmp_path).stdout
