"""What a batch does to its folder when the table changes. A stand-in result keeps these tests quick."""

import csv
import json
import os
import sys
import weakref
from dataclasses import dataclass
from pathlib import Path

import pytest
import SimpleITK as sitk
from test_command_line import assert_refused, run

import cascadewarp
from cascadewarp.cohorts import batch, summary
from cascadewarp.errors import InputWarning
from cascadewarp.files.folders import replacing_results


@dataclass(frozen=True)
class Named:
    fingerprint: str = ""


@dataclass(frozen=True)
class StandIn:
    """Its transform.h5 holds the name of the moving image."""

    name: str
    report: Named = Named()

    @property
    def record(self):
        metrics = {"before": {"ncc": 0}, "after": {"ncc": 1}, "jacobian": {"folding_percent": 0, "sd_log": 0}}
        return {
            **dict.fromkeys(["cascadewarp", "task", "seconds", "distance_unit"], ""),
            **{"verdict": "ok", "warnings": [], "metrics": metrics, "fingerprint": self.report.fingerprint},
            "files": {"transform.h5": len(self.name)},
        }

    def save(self, folder):
        with replacing_results(folder, []) as staging:
            (staging / "transform.h5").write_text(self.name)
            (staging / "report.json").write_text(json.dumps(self.record))


@pytest.fixture(autouse=True)
def stand_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(batch, "register_pair", lambda pair, *_: StandIn(pair.title("moving")))
    for name in "fabcd":
        Path(name).write_text(name)


def redone(moving, table="pairs.csv", **options):
    Path(table).write_text("fixed,moving\n" + "".join(f"f,{name}\n" for name in moving))
    lines = cascadewarp.register_batch(table, "out", **options)
    assert {line["verdict"] for line in lines} == {"ok"}
    return "".join(line["moving"] for line in lines if not line.get("resumed"))


def results():
    return {path.parent.relative_to("out").as_posix(): path.read_text() for path in Path("out").rglob("transform.h5")}


def test_a_result_follows_its_pair_to_another_row_with_what_the_user_made_of_it():
    assert redone("abc") == "abc"
    Path("out/0002/carried.txt").write_text("of b")
    assert redone("dabc") == "d"
    assert redone("cbaad") == "a"
    assert results() == {"0001": "c", "0002": "b", "0003": "a", "0004": "a", "0005": "d"}
    assert redone("bcaad") == ""
    assert list(Path("out").rglob("carried.txt")) == [Path("out/0001/carried.txt")]


def test_the_result_of_a_removed_row_is_kept_and_comes_back_with_it():
    redone("abc")
    assert redone("bd") == "d"
    assert results() == {"0001": "b", "0002": "d", "0003/outdated": "c", "0004/outdated": "a"}
    assert redone("abcd") == ""
    assert results() == {"0001": "a", "0002": "b", "0003": "c", "0004": "d"}


@pytest.mark.parametrize("stop", range(1, 12))
def test_no_result_is_lost_to_an_interruption_while_the_rows_are_rearranged(monkeypatch, stop):
    redone("abc")
    calls, move = iter(range(1, 1000)), Path.replace

    def interrupted(source, target):
        if next(calls) == stop:
            raise KeyboardInterrupt
        return move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupted)
        redone("cbd")
    assert redone("cbd") in ("d", "")
    assert results() == {"0001": "c", "0002": "b", "0003": "d", "0004/outdated": "a"}


def test_inputs_in_a_numbered_folder_stay_where_they_are():
    Path("out/0001").mkdir(parents=True)
    Path("out/0001/e").write_text("e")
    redone(["out/0001/e"])
    assert redone(["a", "out/0001/e"]) == "a"
    assert (results(), Path("out/0001/e").read_text()) == ({"0001": "a", "0002": "e"}, "e")


def test_another_batch_is_kept_out_of_the_folder():
    redone("ab")
    before = results(), Path("out/summary.csv").read_bytes()
    for rows in ("cd", "ac"):
        with pytest.raises(cascadewarp.InputError, match="another batch"):
            redone(rows, "other.csv")
    with pytest.raises(cascadewarp.InputError, match="another batch"):
        cascadewarp.register_batch([{"fixed": "f", "moving": "c"}], "out")
    assert (results(), Path("out/summary.csv").read_bytes()) == before
    assert redone("abc", "longer.csv") == "c"


def test_a_second_run_at_the_same_time_is_refused():
    outcomes = []
    assert redone("a", on_row=lambda _: outcomes.append(run("batch", "pairs.csv", "-o", "out"))) == "a"
    assert_refused(outcomes[0], "Another run")


def test_every_option_and_the_starts_content_decide_whether_a_row_is_kept():
    sitk.WriteTransform(sitk.TranslationTransform(2, (1, 0)), "start.tfm")
    for options in [{}, {"rigid_only": True}, {"patients": "same"}, {"start": "as-placed"}, {"start": "start.tfm"}]:
        assert (redone("a", **options), redone("a", **options)) == ("a", "")
    sitk.WriteTransform(sitk.TranslationTransform(2, (2, 0)), "start.tfm")
    assert redone("a", start="start.tfm") == "a"
    assert [redone("a", start=sitk.TranslationTransform(2, (x, 0))) for x in (1, 1, 2)] == ["a", "", "a"]


def test_a_summary_that_is_open_in_excel_stops_nothing(monkeypatch):
    redone("a")
    move = Path.replace

    def as_on_windows(source, target):
        if target.name == "summary.csv":
            raise PermissionError(13, "Access is denied", str(source))
        return move(source, target)

    with monkeypatch.context() as patch, pytest.warns(InputWarning, match="summary-new.csv"):
        patch.setattr(Path, "replace", as_on_windows)
        assert redone("abc") == "bc"
    assert len(Path("out/summary-new.csv").read_text().splitlines()) == 4
    Path("out/summary.csv").write_text(Path("out/summary.csv").read_text().replace(",", ";"), "utf-8-sig")  # saved
    assert redone("abc") == ""
    assert sorted(path.name for path in Path("out").iterdir()) == ["0001", "0002", "0003", "summary.csv"]


def test_the_summary_costs_no_more_for_each_row_of_a_longer_table(monkeypatch):
    written, table_text = [], summary.table_text
    monkeypatch.setattr(summary, "table_text", lambda lines, columns: written.append(lines) or table_text([], columns))
    monkeypatch.setattr(StandIn, "save", lambda *_: None)
    redone("a" * 500)
    assert len(written) <= 52
    assert {line["verdict"] for line in written[-1]} == {"ok"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_path_that_is_not_utf_8_gets_its_line():
    (folder := Path(os.fsdecode(b"M\xfcller"))).mkdir()
    (folder / "pairs.csv").write_text("fixed,moving\n../f,../a\n")
    assert run("batch", folder / "pairs.csv", "-o", "out").exit_code == 0
    [line] = csv.DictReader(Path("out/summary.csv").read_text("utf-8").splitlines())
    assert (line["verdict"], line["moving"]) == ("ok", r"M\udcfcller/../a")


def test_a_repeated_image_is_read_once_and_others_are_not_held(monkeypatch):
    reads, alive, most = [], weakref.WeakSet(), []

    class Study:
        def __init__(self, given, role):
            reads.append(given.name)
            alive.add(self)

    def register_pair(pair, _choices, _both_ways, _progress, study_of):
        studies = [study_of(image, "image") for image in pair.images]
        most.append(len(alive | set(studies)))
        return StandIn("a")

    monkeypatch.setattr(batch, "read_study", Study)
    monkeypatch.setattr(batch, "register_pair", register_pair)
    redone("abcdabcd")
    assert (reads.count("f"), max(most), len(alive)) == (1, 3, 0)


@pytest.mark.parametrize(
    ("names", "warned"),
    [("p_1 p_10 p_2", True), ("p/10/ct p/100/ct p/20/ct", True), ("p_1 p_2 p_10", False), ("t0.25 t0.5 t1", False)],
)
def test_phases_keep_the_given_order_but_not_in_silence(names, warned):
    outcome = run("phases", *names.split(), "-o", "out")
    assert ("Warning: The phases' names count out of order" in outcome.stderr) == warned
    assert results()["0003"] == Path(names.split()[2]).name


def test_a_chosen_series_is_outdated_by_its_folder_but_not_by_results_in_it(monkeypatch):
    Path("study/series").mkdir(parents=True)
    Path("study/series/1.dcm").write_text("one")
    monkeypatch.chdir("study")
    assert [redone(["../study#2"]) for _ in range(2)] == ["../study#2", ""]
    Path("series/1.dcm").write_text("two")
    assert redone(["../study#2"]) == "../study#2"
