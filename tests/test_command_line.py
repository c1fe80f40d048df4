import subprocess
import sys
from pathlib import Path


def test_help_imports_no_command():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "wattpace", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "replay" in done.stdout
    assert " numpy\n" not in done.stderr


def test_output_that_cannot_be_written_gives_a_message_and_a_failure(wattpace):
    with Path("/dev/full").open("w") as full:
        done = wattpace(
            "doctor", "--json", capture_output=False, stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (1, "wattpace: [Errno 28] No space left on device\n")


def test_run_keeps_the_jobs_status_when_its_summary_cannot_be_written(wattpace):
    sensor = ["--sensor=model", "--idle=20W", "--peak=120W", "--state-dir=state"]
    with Path("/dev/full").open("w") as full:
        job = ["--", "sh", "-c", "exit 7"]
        done = wattpace("run", "--cap=500W", *sensor, *job, capture_output=False, stderr=full)
    assert done.returncode == 7
