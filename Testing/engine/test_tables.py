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
    (tmp_path / name).write_text(text)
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
