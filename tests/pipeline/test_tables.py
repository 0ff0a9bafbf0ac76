"""The same table, saved in many ways, gives the same numbers or a message that says why not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from interp import InputError
from interp.graph import DType
from interp.pipeline import Failure
from interp.pipeline.tables import read_column
from tests.pipeline.helpers import echo, fed, refusal, results

MODEL = echo((1, -1, 3))
SIGNAL = echo((1, -1, 1))
VALUES = np.float32([[[0.5, -1.25, 1200], [2, 0.001, 1350.5]]])
PLAIN = "a,b,c\n0.5,-1.25,1200\n2,0.001,1350.5\n"
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


@pytest.fixture
def table(tmp_path):
    def save(text, encoding="utf-8", name="table.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN[6:].rstrip(),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\n\n,,\n"),
        PLAIN.replace("\n", ",,\n"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", " | "),
        PLAIN.replace(",", "   "),
        PLAIN.replace(",", " , "),
        PLAIN + "\x1a",
        GERMAN,
        GERMAN.replace(";", "\t"),
        GERMAN.replace(";", " "),
        "sep=;\n" + GERMAN,
        "Run 3, 5 May 2024\n\n" + GERMAN,
        "Sensor log,,\nRate,100,\n,,\n" + PLAIN,
        "# a b c\n0.5 -1.25 1.2e3\n# later\n2 1E-3 +1350.5\n",
        '"a\nlong",b,c\n"0,5","-1,25","1200"\n"2","0,001","1350,5"\n',
        'a,b,c\n.5,\u22121.25,"1,200"\n2,0.001,"1,350.5"\n',
        "a;b;c\n0,5;-1,25;1.200\n2;0,001;1\u00a0350,5\n",
        ",,,\n,a,b,c\n,0.5,-1.25,1200\n,2,0.001,1350.5\n",
        ",a,b,c\n0,0.5,-1.25,1200\n1,2,0.001,1350.5\n",
        ",0,1,2\n0,0.5,-1.25,1200\n1,2,0.001,1350.5\n",
        "0,1,2\n" + PLAIN[6:],
        PLAIN.replace("\n", ";\n"),
        PLAIN.replace("c\n", "c\nm/s2,1/s,\u00b0C\n"),
        PLAIN.replace("c\n", "c\n-,-,-\n"),
        "Acceleration,,Pressure\n" + PLAIN,
        "time,400,410,420\n10:00,0.5,-1.25,1200\n10:01,2,0.001,1350.5\n",
        "label,1,2,3\ncat,0.5,-1.25,1200\ndog,2,0.001,1350.5\n",
        "Unnamed: 0,a,b,c\n0,0.5,-1.25,1200\n1,2,0.001,1350.5\n",
        PLAIN.replace("a,b,c", "hz,max,day"),
        "id,a,b,c,label\n7,0.5,-1.25,1200,0\n9,2,0.001,1350.5,1\n",
        "time_ms,a,b,c\n0,0.5,-1.25,1200\n20,2,0.001,1350.5\n",
        "when,a,b,c,note\n2024-05-05 10:00,0.5,-1.25,1200,\n2024-05-05 10:01,2,0.001,1350.5,odd\n",
    ],
)
def test_spellings(table, text):
    assert_array_equal(fed(MODEL, table(text)), [VALUES])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", [PLAIN[6:], PLAIN.replace("c", "°C")])
def test_encodings(table, text, encoding):
    assert_array_equal(fed(MODEL, table(text, encoding, "TABLE.TXT")), [VALUES])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        ("a,b,c\n", "no rows of numbers"),
        (PLAIN.replace("0.5,", "O.5,", 1), "line 2, column 1 (a): 'O.5' is not a number"),
        (PLAIN[6:].replace("0.5,-1.25", "n/a,n/a"), "line 1, column 1: 'n/a' is not a number"),
        (PLAIN.replace("-1.25", ""), "line 2, column 2 (b) is empty"),
        (PLAIN.replace(",1350.5", ""), "line 3, column 3 (c) is empty"),
        ("nan,nan,nan\n" + PLAIN[6:], "line 1, column 1: 'nan' is not a number"),
        ("a,b,c\nNaN,NaN,NaN\n" + PLAIN[6:], "line 2, column 1 (a): 'NaN'"),
        ("a,b,c\n1,,\n" + PLAIN[6:], "line 2, column 2 (b) is empty"),
        (",,3\n" + PLAIN[6:], "line 1, column 1 is empty"),
        ("10:00,1,2,3\n10:01,,,\n10:02,4,5,6\n10:03,7,8,9\n", "line 2, column 2 is empty"),
        ("10:00,,,\n10:01,1,2,3\n10:02,4,5,6\n", "line 1, column 2 is empty"),
        ("at,a,b,c\n10:00,,,\n10:01,1,2,3\n10:02,4,5,6\n", "line 2, column 2 (a) is empty"),
        ("?,?,?\n" + PLAIN[6:], "line 1, column 1: '?'"),
        ("-,-,-\n" + PLAIN[6:], "line 1, column 1: '-'"),
        ("a,b,c\n5 V,6 V,7 V\n" + PLAIN[6:], "line 2, column 1 (a): '5 V'"),
        ("May 5 10:00,,,\nMay 5 10:01,1,2,3\n", "line 1, column 2 is empty"),
        ("walk,,,\nwalk,1,2,3\nwalk,4,5,6\n", "line 1, column 2 is empty"),
        ("walk,1,2,3\nwalk,bad,bad,bad\nwalk,4,5,6\n", "line 2, column 2: 'bad'"),
        ("a,b,c,d\n1,nan,2,3\n1,nan,2,3\n", "line 2, column 2 (b): 'nan'"),
        ("at,a,b,c\nMay,1,2,3\nJune,4,5,6\nTotal,5,7,9\n", "line 4 holds totals"),
        ('a,b,c,note\n1,2,3,"odd\n4,5,6,\n', "line 2 opens a quote that is not closed"),
        (PLAIN + "7,8", "line 4, column 3 (c) is empty"),
        (PLAIN + "Total,1,2\n", "line 4, column 1 (a): 'Total'"),
        (PLAIN + "1,2,3\n" * 100 + "1,2,3,4\n", "line 104, column 4 has a number"),
        ("1;2;3.000\n4;5;6\n", "'3.000' could be a fraction or thousands"),
        ("1;2;0,5\n4;5;0.5\n", "line 2, column 3: '0.5' does not use the decimal mark ','"),
        ("a,b,c\n1,2,5%\n3,4,6%\n", "[1, any, 3], but got 2 rows of 2 columns (a, b)"),
        ("a,b,c\n1,2,5%\n3,4,6%\n", "leaving out c"),
    ],
)
def test_refusals(table, text, message):
    assert message in refusal(MODEL, table(text))


@pytest.mark.parametrize(("mark", "expected"), [(".", 3), (",", 3000)])
def test_the_decimal_mark_can_be_given(table, mark, expected):
    assert fed(MODEL, table("1;2;3.000\n"), decimal=mark)[0][0, 0, 2] == expected


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("level\n0,5\n2\n1,25\n", {}),
        ("level\n0,5\n2,0\n1,25\n", {}),
        ("level\n0,5\n2,0\n1,25\n", {"columns": ["level"]}),
        ("0,5\n2,0\n1,25\n", {"decimal": ","}),
        ("Run 3, 5 May\nlevel\n0,5\n2,0\n1,25\n", {}),
        ("0.5\n\n2\n1.25\n", {}),
    ],
)
def test_one_column(table, text, options):
    assert_array_equal(fed(SIGNAL, table(text), **options), [[[[0.5], [2], [1.25]]]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,5\n1,25\n", "line 1: '0,5' could be one number or two"),
        ('level\n0.5\n""\n2\n', "line 3, column 1 (level) is empty"),
        ('""\n0.5\n2\n', "line 1, column 1 is empty"),
        ("nan\n0.5\n2\n", "line 1, column 1: 'nan'"),
        ("a,b,c\n1,2,3\n4,5,6\n", "--columns chooses"),
    ],
)
def test_one_column_refusals(table, text, message):
    assert message in refusal(SIGNAL, table(text))


def test_data_that_counts_from_zero_is_no_second_row_of_headings(table):
    assert fed(MODEL, table("a,b,c\n0,1,2\n0.5,1.5,2.5\n"))[0][0, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("headings", "advice"),
    [
        ("az,ay,ax", "--columns ax,ay,az, or for the file's order --columns az,ay,ax"),
        ("Y (g),X (g),Z (g)", "--columns 'X (g),Y (g),Z (g)'"),
        ("gyroZ,gyroX,gyroY", "--columns gyroX,gyroY,gyroZ"),
        ("time,a,b", "a missing one; pass --columns a,b, or to feed it --columns time,a,b"),
        ("a,b,Label", "fits with the column 'Label'"),
    ],
)
def test_columns_that_may_be_meant_otherwise_must_be_named(table, headings, advice):
    path = table(PLAIN.replace("a,b,c", headings))
    assert advice in refusal(MODEL, path)
    assert_array_equal(fed(MODEL, path, columns=headings), [VALUES])


def test_tables_of_one_run_have_one_order(table):
    texts = PLAIN, "C,a,b\n1200,0.5,-1.25\n1350.5,2,0.001\n", PLAIN[6:]
    paths = [table(text, name=f"{k}.csv") for k, text in enumerate(texts)]
    first, second, third = results(MODEL, *paths)
    assert "--columns a,b,c" in str(second.error)
    assert_array_equal([first.outputs["x"].values, third.outputs["x"].values], [VALUES] * 2)
    assert_array_equal(fed(MODEL, *paths[:2], columns="a,b,c"), [VALUES] * 2)


@pytest.mark.parametrize("times", ["10 9.5 9", "2024-05-02 2024-05-01 2023-12-31"])
def test_a_series_must_not_run_backwards(table, times):
    path = table("date,a,b,c\n" + "".join(f"{time},1,2,3\n" for time in times.split()))
    assert "'date' runs backwards" in refusal(MODEL, path)
    assert len(fed(echo((1, 3)), path)) == 3


def test_two_columns_of_whole_numbers(table):
    assert_array_equal(fed(echo((1, -1, 2)), table("0,1\n1,25\n")), [[[[0, 1], [1, 25]]]])
    assert len(fed(echo((1, -1, 2)), table("0,1\n0.5,2\n"))[0][0]) == 2


def test_a_no_break_space_in_windows_1252(table):
    path = table("1\u00a0350.5\n2\n", "cp1252")
    assert_array_equal(fed(SIGNAL, path), [[[[1350.5], [2]]]])


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis"])
def test_headings_in_any_code_page_do_no_harm(table, encoding):
    heading = "\u0430\u0431,\u0432\u0433,\u0434\u0435\n"
    assert_array_equal(fed(MODEL, table(heading + PLAIN[6:], encoding)), [VALUES])


def test_very_wide_rows(table):
    row = np.arange(30_000) / 8
    path = table((",".join(map(str, row)) + "\n") * 2)
    assert_array_equal(fed(echo((1, row.size)), path), [[row]] * 2)


def test_a_heading_is_found_above_units_and_below_groups(table):
    path = table("Motion,,Air\n" + PLAIN.replace("c\n", "c\ng,dps,hPa\n"))
    assert_array_equal(fed(MODEL, path, columns=["c", "b", "a"]), [VALUES[..., ::-1]])


def test_a_column_of_text(table):
    path = table('text,mood\n"good; very, very good",glad\nbad,sad\n')
    assert list(read_column(path, "Text")) == ["good; very, very good", "bad"]
    assert list(read_column(table("mood\nglad\nso sad\n"), "mood")) == ["glad", "so sad"]


@pytest.mark.parametrize("separator", [",", ", ", " ,", "\t", ";"])
def test_sentences_may_have_numbers_and_line_breaks(table, separator):
    rows = [("text", "mood"), ("so good", "glad"), ('"a\nb"', "odd"), ("bad in 2 ways", "sad")]
    path = table("".join(separator.join(row) + "\n" for row in [*rows, ("10", "keen")]))
    assert list(read_column(path, "text")) == ["so good", "a\nb", "bad in 2 ways", "10"]


@pytest.mark.parametrize(
    ("row", "message"), [("2,bad, so bad", "line 3 has more cells"), ("2,", r"\(text\) is empty")]
)
def test_a_sentence_is_whole(table, row, message):
    with pytest.raises(InputError, match=message):
        list(read_column(table(f"id,text\n1,good\n{row}\n"), "text", sentences=True))


def test_columns_are_chosen_by_heading_or_number(table):
    assert_array_equal(fed(MODEL, table(PLAIN), columns=["C", "1", "b"]), [VALUES[..., [2, 0, 1]]])
    assert "no column is called 'd'" in refusal(MODEL, table(PLAIN), columns=["d"])


@pytest.mark.parametrize(
    ("wanted", "count", "shape"),
    [
        ((1, 4, 3), 1, (1, 4, 3)),
        ((1, 4, 3, 1), 1, (1, 4, 3, 1)),
        ((-1, -1, 3), 1, (1, 4, 3)),
        ((1, 2, 3), 2, (1, 2, 3)),
        ((1, 1, 3), 4, (1, 1, 3)),
        ((-1, 3), 4, (1, 3)),
    ],
)
def test_rows_are_time_steps_or_samples(table, wanted, count, shape):
    path = table("1,2,3\n4,5,6\n7,8,9\n10,11,12\n")
    assert_array_equal(fed(echo(wanted), path), np.arange(1, 13).reshape(count, *shape))


def test_a_row_may_be_a_flattened_sample(table):
    assert_array_equal(fed(echo((1, 2, 2)), table("1,2,3,4\n" * 3)), [[[[1, 2], [3, 4]]]] * 3)


def test_large_integers_stay_exact(table):
    assert fed(echo((2,), dtype=DType.INT64), table(f"{2**60 + 1},1\n"))[0][0] == 2**60 + 1


@given(st.text(alphabet='01-.,;\t "\nae#', max_size=30))
def test_any_text_gives_numbers_or_a_failure(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text)
    (result,) = results(echo((1, -1, -1)), path)
    assert isinstance(result, Failure) or result.outputs["x"].values.size
