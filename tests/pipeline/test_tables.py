"""The same table, saved in many ways, gives the same numbers or a message that says why not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from interp.graph import DType
from interp.pipeline import Failure
from tests.pipeline.helpers import echo, fed, refusal, results

MODEL = echo((1, -1, 3))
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


def test_one_column_with_decimal_commas(table):
    path = table("level\n0,5\n2\n1,25\n")
    assert_array_equal(fed(echo((1, 3)), path), [[[0.5, 2, 1.25]]])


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


def test_rows_left_over_are_refused(table):
    assert "wants float32[1, 2, 3], but got 3 rows" in refusal(
        echo((1, 2, 3)), table("1,2,3\n" * 3)
    )


def test_large_integers_stay_exact(table):
    assert fed(echo((2,), dtype=DType.INT64), table(f"{2**60 + 1},1\n"))[0][0] == 2**60 + 1


@given(st.text(alphabet='01-.,;\t "\nae#', max_size=30))
def test_any_text_gives_numbers_or_a_failure(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text)
    (result,) = results(echo((1, -1, -1)), path)
    assert isinstance(result, Failure) or result.outputs["x"].values.size
