import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattpace.errors import InputError
from wattpace.files import table
from wattpace.files.results import ResultsFolder
from wattpace.units import parse_seconds, parse_watts

CLEAN = "second,watts\n0,14.25\n1,1203.5\n"
EXPECTED = {"second": [0, 1], "watts": [14.25, 1203.5]}


def read(folder, content, name="table.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    columns = table.read_table(folder / name, ["second", "watts"], keep_others=True).columns
    return {column: values.tolist() for column, values in columns.items()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "second;watts\n0;14,25\n1;1.203,5\n",
        'second,watts\n0,"14,25"\n1,"1203,5"\n',
        'second,watts\n0,14.25\n1,"1,203.5"\n',
        "Power of one run,,\n\n Watts , SECOND,note\n\n14.25,0,a\n,,\n1203.5,1\n\n",
        "Messung für März;\nsecond;watts;\n0;14,25;\n1;1 203,5;\n".encode("cp1252"),
        "second,watts\n0,1.425E+01\nsecond,watts\n# resumed\n1.0,1203.5",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


def test_a_gzipped_file_reads_the_same_and_a_cut_one_is_refused(tmp_path):
    packed = gzip.compress(CLEAN.encode())
    assert read(tmp_path, packed, "table.csv.gz") == EXPECTED
    with pytest.raises(InputError, match="cannot read"):
        read(tmp_path, packed[:-9], "table.csv.gz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("second;watts\n0;7\n1;1,203\n", "line 3: watts is '1,203', whose mark may mean"),
        ("second;watts\n0;1,5\n1;2.5\n", "line 3: watts is '2.5', but other cells"),
        ("second,watts\n0,14,25\n", "line 2: 3 cells under a header of 2"),
        ("second,watts\n\n0,high\n", "line 3: watts is 'high', which is not a number"),
        ("second,watts,Watts\n0,1,2\n", "two columns are named 'watts'"),
        ("time,watts\n0,1\n", "no header with the columns second, watts"),
        ("second,watts\n0,1\n#VALUE!,2\n", "line 3: second is '#VALUE!'"),
        ("second,watts\n", "no rows"),
        ("", "no header"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_TABLE_BYTES", 10)
    with pytest.raises(InputError, match="holds more than"):
        read(tmp_path, CLEAN)


@given(watts=st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=5))
def test_numbers_that_python_wrote_come_back_exactly(tmp_path_factory, watts):
    rows = "".join(f"{second},{value!r}\n" for second, value in enumerate(watts))
    assert read(tmp_path_factory.mktemp("t"), "second,watts\n" + rows)["watts"] == watts


def test_results_keep_text_from_spreadsheets_and_read_back_whole(tmp_path):
    folder, rows = ResultsFolder(tmp_path), [{"job": "=1+1", "gain": -2.5, "queue": None}]
    folder.write_table("rows", rows)
    assert "'=1+1,-2.5," in (tmp_path / "rows.csv").read_text()
    assert folder.read_table("rows") == rows


def test_quantities_take_units_and_refuse_commas():
    assert [parse_watts(text, "x") for text in ("80", "80 w", "1.2kW", "5mW")] == pytest.approx(
        [80, 80, 1200, 0.005]
    )
    assert parse_seconds("1.5min", "x") == 90
    for text in ("1,2kW", "-5W", "0W", "nan", "80V", "5mw"):
        with pytest.raises(InputError, match="--cap is"):
            parse_watts(text, "--cap")
