from pathlib import Path

import pytest

from wattpace.errors import InputError
from wattpace.files.toml import read_toml


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = " + "[" * 5000 + "]" * 5000, "nested more than 20 deep"),
        ("a = " + "{a = " * 30 + "1" + "}" * 30, "nested more than 20 deep"),
        ("a." * 200_000 + "a = 1", "nested more than 20 deep"),
        ("a = " + "9" * 5000, "not valid TOML"),
        ("a = 1\nb = ", "not valid TOML"),
    ],
    ids=lambda text: text[:12],
)
def test_toml_that_no_one_could_mean_gets_a_message(tmp_path, text, message):
    (tmp_path / "rack.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_toml(tmp_path / "rack.toml", "scenario")


def test_an_endless_file_is_refused():
    with pytest.raises(InputError, match="more than 16 MiB"):
        read_toml(Path("/dev/zero"), "scenario")


def test_a_long_list_of_decimals_is_not_taken_for_a_deep_key(tmp_path):
    (tmp_path / "rack.toml").write_text(f"# {'.' * 900}\ngains = {[0.5] * 900}")
    assert read_toml(tmp_path / "rack.toml", "scenario") == {"gains": [0.5] * 900}
