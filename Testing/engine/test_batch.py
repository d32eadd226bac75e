"""Resuming a batch, and sharing it between processes."""

import csv
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from measures import inner_points, mean_distance, moved
from test_command_line import assert_refused, contents, run

import cascadewarp
from cascadewarp.networks.weights import shipped_weights


@pytest.fixture
def cohort(films, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, film in zip(("a", "b", "c"), (*films, films[1])):
        sitk.WriteImage(sitk.BinShrink(film, [2, 2]), f"{name}.nrrd")
    Path("pairs.csv").write_text("fixed,moving\na.nrrd,b.nrrd\na.nrrd,c.nrrd\n")


def redone(**options):
    lines = cascadewarp.register_batch("pairs.csv", "out", quality="fast", **options)
    return [line["row"] for line in lines if not line.get("resumed")]


def verdicts():
    return [line["verdict"] for line in csv.DictReader(Path("out/summary.csv").read_text().splitlines())]


def test_an_interrupted_batch_goes_on_where_it_stopped(cohort):
    def interrupt(_fraction, stage):
        if stage.startswith("Row 2"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        redone(progress=interrupt)
    assert verdicts()[1] == "pending"
    first = contents(Path("out/0001"))
    assert redone() == [2]
    assert contents(Path("out/0001")) == first
    summary = Path("out/summary.csv").read_text()
    assert redone() == []
    assert Path("out/summary.csv").read_text() == summary


def test_whatever_changed_is_done_again(cohort):
    shutil.copy(shipped_weights("chest-xray"), "mine.npz")
    assert redone(weights="mine.npz") == [1, 2]
    stamp, content = Path("c.nrrd").stat(), Path("c.nrrd").read_bytes()
    Path("c.nrrd").write_bytes(content[:-2] + b"\1\1")
    os.utime("c.nrrd", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert redone(weights="mine.npz") == [2]
    Path("out/0001/warped.nrrd").write_bytes(b"cut")
    assert redone(weights="mine.npz") == [1]
    assert not list(Path("out").rglob("outdated"))

    Path("pairs.csv").write_text("fixed,moving\na.nrrd,b.nrrd\n")
    assert redone(weights="mine.npz") == []
    assert [path.name for path in Path("out/0002").iterdir()] == ["outdated"]
    assert redone(weights="mine.npz", smoothness=0.6) == [1]
    with zipfile.ZipFile("mine.npz", "a") as archive:
        archive.comment = b"another file under the same name"
    assert redone(weights="mine.npz", smoothness=0.6) == [1]

    Path("b.nrrd").unlink()
    assert redone(weights="mine.npz", smoothness=0.6) == [1]
    assert verdicts() == ["refused"]
    assert [path.name for path in Path("out/0001").iterdir()] == ["outdated"]


def test_a_4d_file_gives_the_same_results_as_its_phases(chests, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    phases = [sitk.BinShrink(chest, [3, 3, 3]) for chest in chests]
    sitk.WriteImage(sitk.JoinSeries(phases), "scan.nrrd")
    for name, phase in zip(("a.nrrd", "b.nrrd"), phases):
        sitk.WriteImage(phase, name)
    settings = {"task": "general", "quality": "fast"}
    run("phases", "scan.nrrd", "--reference", 2, "-o", "out", *(f"--{key}={value}" for key, value in settings.items()))
    assert {path.name for path in Path("out").iterdir()} == {"0001", "summary.csv"}
    cascadewarp.register_phases(["a.nrrd"], "apart", reference="b.nrrd", **settings)
    assert Path("out/0001/warped.nrrd").read_bytes() == Path("apart/0001/warped.nrrd").read_bytes()
    [line] = cascadewarp.register_phases("scan.nrrd", "out", reference=2, **settings)
    assert (line["fixed"], line["moving"], line["resumed"]) == ("scan.nrrd, phase 2", "scan.nrrd, phase 1", True)
    assert_refused(run("phases", "scan.nrrd", "--reference", 0, "-o", "out"), "from 1 to 2")
    assert_refused(run("phases", "a.nrrd", "-o", "out"), "one image only")


def test_both_ways_measures_a_second_registration(cohort):
    assert run("register", "a.nrrd", "b.nrrd", "-o", "out", "--both-ways", "--affine-only").exit_code == 0
    assert "Consistency of both directions" in Path("out/report.html").read_text()


def test_torchrun_shares_the_rows_and_a_bad_one_stops_no_other_process(cohort):
    Path("pairs.csv").write_text("fixed,moving\na.nrrd,absent.nrrd\na.nrrd,b.nrrd\n")
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command += ["--nproc-per-node", "2", "-m", "cascadewarp", "batch", "pairs.csv", "-o", "out", "--quality", "fast"]
    environment = os.environ | {"PYTHONPATH": str(Path(cascadewarp.__file__).parents[1])}
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment, check=False)
    assert verdicts()[0] == "refused", finished.stderr
    assert verdicts()[1] in ("ok", "check"), finished.stderr
    assert (finished.stderr.count("Row 2, "), finished.stdout.count("Summary")) == (1, 1)


def test_a_misspelled_column_is_not_ignored(cohort):
    Path("pairs.csv").write_text("fixed,moving,patient,fixed_masks\na.nrrd,b.nrrd,7,c.nrrd\n")
    with pytest.raises(cascadewarp.InputError, match="call it fixed_mask,"):
        redone()


def test_guides_steer_alike_from_the_command_and_from_a_table(cohort):
    points = inner_points(sitk.ReadImage("a.nrrd"))[:1]
    run("register", "a.nrrd", "b.nrrd", "-o", "free")
    targets = moved(sitk.ReadTransform("free/transform.h5"), points) + np.array([8, 0])
    for name, values in (("a.csv", points), ("b.csv", targets)):
        np.savetxt(name, values, delimiter=",", header="x,y", comments="")
    run("register", "a.nrrd", "b.nrrd", "--guide-landmarks", "a.csv", "b.csv", "-o", "guided")
    assert mean_distance(moved(sitk.ReadTransform("guided/transform.h5"), points), targets) < 3

    header = "fixed,moving,fixed_guide_landmarks,moving_guide_landmarks"
    Path("pairs.csv").write_text(f"{header}\na.nrrd,b.nrrd,a.csv,b.csv\na.nrrd,c.nrrd,a.csv,\n")
    _, half = cascadewarp.register_batch("pairs.csv", "out")
    assert Path("out/0001/warped.nrrd").read_bytes() == Path("guided/warped.nrrd").read_bytes()
    assert "guide landmarks for one image only" in half["message"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_batch_runs_in_a_folder_whose_name_is_not_utf_8(cohort):
    (folder := Path(os.fsdecode(b"M\xfcller"))).mkdir()
    for name in ("a.nrrd", "b.nrrd", "c.nrrd", "pairs.csv"):
        Path(name).rename(folder / name)
    lines = cascadewarp.register_batch(folder / "pairs.csv", folder / "out", quality="fast")
    assert {line["verdict"] for line in lines} <= {"ok", "check"}, lines
    assert cascadewarp.load(folder / "out/0001").fixed_grid.GetDimension() == 2
