import json

import numpy as np
import pytest

from cascadewarp import InputError
from cascadewarp.files.landmarks import PointFile, read_landmarks
from cascadewarp.files.tables import read_file_table


@pytest.mark.parametrize(
    "text",
    [
        "fixed,moving\nin/a b.png,c.png\n",
        "\ufeffFIXED;Moving\r\n\r\nin\\a b.png;c.png\r\n;\r\n",
        "Follow-ups, 2026\n\nmoving\tfixed\nc.png\t in/a b.png \n",
        '"fixed", "moving",\n"in/a b.png", "c.png",\n',
    ],
)
def test_a_pairs_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "pairs.csv").write_bytes(text.encode())
    assert read_file_table(tmp_path / "pairs.csv") == [{"fixed": tmp_path / "in/a b.png", "moving": tmp_path / "c.png"}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", "x,y,z\n1.5,-2,3\n"),
        ("p.csv", "x\ty\tz\n1,5\t\N{MINUS SIGN}2\t3,000\n"),
        ("p.csv", "Z;Y;X\n3;-2;1,5\n"),
        ("p.csv", "label,r,a,s,defined\nF-1,-1.5,2,3,1\n"),
        ("p.fcsv", "# CoordinateSystem = RAS\n# columns = id,x,y,z\n1,-1.5,2,3,0,0,0,1\n"),
        (
            "p.mrk.json",
            json.dumps({"markups": [{"coordinateSystem": "LPS", "controlPoints": [{"position": [1.5, -2, 3]}]}]}),
        ),
    ],
)
def test_landmarks_come_out_in_lps(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    assert np.array_equal(read_landmarks(tmp_path / name, 3), [[1.5, -2, 3]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1,2,3\n", "no header"), ("x,y,z\n", "no rows"), ("x,y,z\n1,5,2,3\n", "more cells"), ("x,y,z\n1,two,3\n", "two")],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_landmarks(tmp_path / "p.csv", 3)


def test_an_unclosed_quotation_mark_in_a_long_table_is_refused(tmp_path):
    (tmp_path / "pairs.csv").write_text('fixed,moving\n"' + "current.nrrd,prior.nrrd\n" * 6000)
    with pytest.raises(InputError, match="quotation mark"):
        read_file_table(tmp_path / "pairs.csv")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Name;X;Y\r\na.b;1,5;2\r\n", "Name;X;Y\r\na.b;2,5;3,0\r\n"),
        ("x\ty\t\t\r\n1.5\t2\ta\tb\r\n", "x\ty\t\t\r\n2.5\t3.0\ta\tb\r\n"),
    ],
)
def test_moved_points_are_written_as_they_were_read(tmp_path, text, expected):
    (tmp_path / "p.csv").write_bytes(text.encode())
    points = PointFile(tmp_path / "p.csv", 2)
    assert points.text_with(points.points_mm + 1) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Müller", "€", "à côté – 2°"])  # noqa: RUF001
def test_a_table_reads_the_same_in_each_encoding_of_excel(tmp_path, encoding, name):
    (tmp_path / "pairs.csv").write_bytes(f"fixed\tmoving\r\n{name}.png\tb.png\r\n".encode(encoding))
    assert read_file_table(tmp_path / "pairs.csv") == [
        {"fixed": tmp_path / f"{name}.png", "moving": tmp_path / "b.png"}
    ]


@pytest.mark.parametrize(
    "rows",
    [
        'a,b,\nc,d,"note\ne,f,\n',
        'a,b,\nc,d,"note',
        'a,b,\n"c,d,\n"e,f,\ng,h,\n',
        'a,b,\nc,d,"note\ne,f,\ng,h,a 5"\n',
    ],
)
def test_a_stray_quotation_mark_swallows_no_rows(tmp_path, rows):
    (tmp_path / "pairs.csv").write_text(f"fixed,moving,note\n{rows}")
    with pytest.raises(InputError, match="quotation mark in line 3"):
        read_file_table(tmp_path / "pairs.csv")


def test_a_note_may_have_several_lines(tmp_path):
    (tmp_path / "pairs.csv").write_text('fixed,moving,note\na,b,"left, upper, \nlobe"\nc,d,5" wide\n')
    assert [row["fixed"].name for row in read_file_table(tmp_path / "pairs.csv")] == ["a", "c"]


@pytest.mark.parametrize("total", ["Total,4,6", "Grand Total:,4,6", "SUMME,4,6", "Total,,", ",Total,6", "Mean,2,3"])
def test_a_row_of_totals_is_no_landmark(tmp_path, total):
    (tmp_path / "p.csv").write_text(f"name,x,y\ntotal hip,1,2\nSUV max,3,4\n{total}\n")
    assert read_landmarks(tmp_path / "p.csv", 2).tolist() == [[1, 2], [3, 4]]


def test_a_row_of_sums_under_another_name_is_refused(tmp_path):
    (tmp_path / "p.csv").write_text("name,x,y\na,1.5,2\nb,3,4.25\nc,7,1\nYhteensä,11.5,7.25\n", "utf-8")
    with pytest.raises(InputError, match=r"Yhteensä.*sums"):
        read_landmarks(tmp_path / "p.csv", 2)


def test_a_points_name_stays_text(tmp_path):
    (tmp_path / "p.csv").write_text("name;x;y\n=SUM(A1);-1,5;-2\n")
    points = PointFile(tmp_path / "p.csv", 2)
    assert points.text_with(points.points_mm).splitlines()[1] == "'=SUM(A1);-1,5;-2,0"


def test_a_thousands_mark_is_read_where_it_can_be_nothing_else(tmp_path):
    for text in ('x,y\n"1,204.5",2\n', "x;y\n1.204,5;2\n", "x;y\n1 204,5;2\n"):
        (tmp_path / "p.csv").write_text(text)
        assert read_landmarks(tmp_path / "p.csv", 2).tolist() == [[1204.5, 2]]
    for text in ("x\ty\n1,204\t2\n", "x;y\n1.204;2,5\n"):
        (tmp_path / "p.csv").write_text(text)
        with pytest.raises(InputError, match="204' in the row"):
            read_landmarks(tmp_path / "p.csv", 2)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", "id,x,y,Name\n7,1,2,apex\n8,3,4,\n"),
        ("p.fcsv", "7,1,2,0,0,0,0,1,1,1,0,apex,,\n8,3,4,0\n"),
        (
            "p.mrk.json",
            '{"markups": [{"coordinateSystem": "LPS", "controlPoints": '
            '[{"label": "apex", "position": [1, 2, 0]}, {"position": [3, 4, 0]}]}]}',
        ),
    ],
)
def test_points_have_their_names(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert PointFile(tmp_path / name, 2).names == ["apex", ""]
