import errno
import fcntl
import json
import os
from unittest.mock import Mock

import pytest

from wattpace.errors import InputError
from wattpace.files.recording import read_about
from wattpace.files.results import ResultsFolder
from wattpace.files.state import StateFolder
from wattpace.files.stored import replace_file
from wattpace.machine.restore.journal import Journal
from wattpace.machine.restore.undo import restore_dead_runs

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to another user")


@pytest.fixture
def folder(tmp_path):
    folder = StateFolder.open(tmp_path / "state", "journal")
    yield folder
    folder.close()


@pytest.fixture
def dead_run(folder, tmp_path):
    """A journal, and the knob that it has lowered."""
    knob = tmp_path / "sys/scaling_max_freq"
    knob.parent.mkdir()
    knob.write_text("3000000\n")
    journal = Journal.begin(folder, tmp_path, print)
    journal.track([str(knob)])
    journal.write({str(knob): "800000"})
    return journal, knob


def test_a_journal_from_before_a_reboot_is_dropped(folder, dead_run, tmp_path):
    journal, knob = dead_run
    journal.found.boot_id = "an earlier boot"
    journal.save()
    assert "reboot" in restore_dead_runs(folder, tmp_path, print).skipped[0]
    assert knob.read_text() == "800000\n"
    assert not folder.names("")


def test_a_journal_waits_for_its_own_root(folder, dead_run, tmp_path):
    assert "--root" in restore_dead_runs(folder, tmp_path / "other", print).skipped[0]
    assert restore_dead_runs(folder, tmp_path, print).restored == [str(dead_run[1])]
    assert dead_run[1].read_text() == "3000000\n"


def test_a_full_disk_stops_neither_a_write_nor_the_restore(folder, dead_run, tmp_path, monkeypatch):
    def full(*_, **__):
        raise InputError("No space left on device")

    journal, knob = dead_run
    monkeypatch.setattr(StateFolder, "write", full)
    journal.write({str(knob): "1500000"})
    assert knob.read_text() == "1500000\n"
    restore_dead_runs(folder, tmp_path, print)
    assert knob.read_text() == "3000000\n"


def test_a_journal_cannot_name_a_file_that_is_no_knob(folder, tmp_path):
    other = tmp_path / "notes.txt"
    other.write_text("mine\n")
    journal = Journal.begin(folder, tmp_path, print)
    journal.found.values[str(other)] = "overwritten"
    journal.save()
    assert "not a knob" in restore_dead_runs(folder, tmp_path, print).failed[0]
    assert other.read_text() == "mine\n"


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', json.dumps({"format": 2})])
def test_an_unreadable_journal_is_kept_and_stops_no_other(folder, dead_run, tmp_path, text):
    (folder.path / "0.json").write_text(text)
    outcome = restore_dead_runs(folder, tmp_path, print)
    assert "0.json" in outcome.failed[0]
    assert outcome.restored == [str(dead_run[1])]
    assert (folder.path / "0.json").read_text() == text


def test_links_inside_the_folder_are_never_followed(folder, tmp_path):
    other = tmp_path / "notes.txt"
    other.write_text('{"format": 1}')
    (folder.path / "a.json").symlink_to(other)
    with pytest.raises(InputError):
        folder.read("a.json")
    folder.write("a.json", {"new": True})
    assert other.read_text() == '{"format": 1}'


def test_a_part_that_others_can_write_is_refused(folder, tmp_path):
    folder.path.chmod(0o777)
    with pytest.raises(InputError, match="another user"):
        StateFolder.open(tmp_path / "state", "journal")


@as_root
def test_another_users_link_or_folder_is_refused(folder, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "link").symlink_to("elsewhere")
    os.lchown(tmp_path / "link", NOBODY, NOBODY)
    os.chown(folder.path, NOBODY, NOBODY)
    for state_dir in ("link", "state"):
        with pytest.raises(InputError, match="another user"):
            StateFolder.open(tmp_path / state_dir, "journal")
    assert not list((tmp_path / "elsewhere").iterdir())


def test_a_lock_holds_under_the_rule_of_nfs(folder, monkeypatch):
    def flock(descriptor, operation, real=fcntl.flock):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        real(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", flock)
    with open(folder.lock("a.lock")):  # noqa: PTH123
        assert folder.lock("a.lock") is None
    os.close(folder.lock("a.lock"))


def test_a_file_system_without_locks_is_named(folder, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks")))
    with pytest.raises(InputError, match="local disk"):
        folder.lock("a.lock")


def test_a_failed_write_leaves_the_old_record_and_no_draft(folder, monkeypatch):
    folder.write("a.json", {"kept": True})
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space")))
    with pytest.raises(InputError, match="No space"):
        folder.write("a.json", {"kept": False})
    assert (folder.read("a.json")["kept"], folder.names("")) == (True, ["a.json"])


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"[" * 10**5, "damaged"), (b"\xff\x00\xfe", "damaged"), (b'{"format": 2}', "upgrade")],
    ids=["nested", "binary", "newer"],
)
def test_every_stored_file_tells_damage_from_a_newer_format(folder, content, words):
    replace_file(folder.path / "summary.json", content, mode=0o600)
    for read in (
        lambda: folder.read("summary.json"),
        ResultsFolder(folder.path).read_summary,
        lambda: read_about(folder.path / "summary"),
    ):
        with pytest.raises(InputError, match=words):
            read()
