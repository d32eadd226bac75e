import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from measures import array, inner_points, like, moved
from typer.testing import CliRunner

from cascadewarp.cli.app import app
from cascadewarp.networks.weights import shipped_weights

FILES = {
    "transform.h5",
    "warped.nrrd",
    "jacobian.nrrd",
    "uncertainty.nrrd",
    "subtraction.nrrd",
    "overview.png",
    "report.html",
    "report.json",
}


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_refused(outcome, *phrases):
    assert outcome.exit_code == 2
    assert len(outcome.stderr.strip().splitlines()) == 1
    assert all(str(phrase) in outcome.stderr for phrase in phrases), outcome.stderr


def test_register_writes_the_contracts_files(film_files, tmp_path):
    assert run("register", *film_files, "-o", tmp_path / "out").exit_code == 0
    assert set(contents(tmp_path / "out")) == FILES
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["verdict"], report["task"], report["warnings"]) == ("ok", "chest-xray", [])
    assert report["start"] in ("network", "alignment")
    assert report["seconds"] > 0
    assert sitk.ReadTransform(tmp_path / "out/transform.h5").GetDimension() == 2


def test_a_failed_verdict_exits_with_one(films, film_files, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (300, 300), np.uint8)
    sitk.WriteImage(sitk.GetImageFromArray(noise), tmp_path / "noise.png")
    assert run("register", film_files[0], tmp_path / "noise.png", "-o", tmp_path / "out").exit_code == 1


@pytest.mark.parametrize(
    "name", ["cut.png", "cut.jpg", "cut.bmp", "cut.img", "cut.nii.gz", "cut.nii", "cut.nrrd", "cut.mha"]
)
@pytest.mark.parametrize("kept", [0, 0.6])
def test_empty_and_cut_files_are_refused(films, film_files, tmp_path, name, kept):
    path = tmp_path / name
    sitk.WriteImage(sitk.Cast(films[0] / 16, sitk.sitkUInt8), path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert_refused(run("register", path, film_files[1], "-o", tmp_path / "out"), "fixed image", name, "damaged")
    assert not (tmp_path / "out").exists()


def test_bad_input_gets_one_sentence_and_no_result(films, chests, film_files, tmp_path):
    sitk.WriteImage(films[0] * 0, tmp_path / "blank.png")
    sitk.WriteImage(chests[0], tmp_path / "volume.nrrd")
    (tmp_path / "huge.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9000 9000\nencoding: raw\nendian: little\n\n"
    )
    fixed, moving = film_files
    for words, phrase in [
        ([fixed, tmp_path / "absent.png"], "does not exist"),
        ([fixed, tmp_path / "blank.png"], "moving image is blank"),
        ([fixed, tmp_path / "volume.nrrd"], "2D and the moving image is 3D"),
        ([tmp_path / "huge.nrrd", moving], "past the limit"),
        ([fixed, tmp_path], "without DICOM images"),
        ([fixed, moving, "--task", "lung-ct"], "not for 2D"),
        ([fixed, moving, "--smoothness", "3"], "from 0"),
        ([fixed, moving, "--fixed-mask", tmp_path / "blank.png"], "fixed mask is empty"),
        ([fixed, moving, "--weights", fixed], "not a CascadeWarp weights file"),
        ([fixed, moving, "--weights", shipped_weights("brain-mr")], "are for brain-mr"),
    ]:
        assert_refused(run("register", *words, "-o", tmp_path / "out"), phrase)
        assert not (tmp_path / "out").exists()


def test_inputs_and_strangers_files_are_never_overwritten(film_files, film_result, tmp_path):
    film_result.save(tmp_path / "first")
    before = contents(tmp_path / "first")
    assert_refused(run("register", film_files[0], tmp_path / "first/warped.nrrd", "-o", tmp_path / "first"), "input")
    assert contents(tmp_path / "first") == before
    (tmp_path / "report.html").write_text("mine")
    assert_refused(run("register", *film_files, "-o", tmp_path), "report.html")
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_fault_while_writing_keeps_the_earlier_result(film_files, film_result, tmp_path, monkeypatch):
    film_result.save(tmp_path / "out")
    before = contents(tmp_path / "out")

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(sitk, "WriteImage", full_disk)
    outcome = run("register", *film_files, "--affine-only", "-o", tmp_path / "out")
    assert (outcome.exit_code, "No space left" in outcome.stderr) == (1, True)
    assert contents(tmp_path / "out") == before


def test_batch_scores_each_row_and_goes_on_past_a_bad_one(films, film_result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dark = like((array(films[1]) < 2500).astype(np.uint8), films[1])
    images = {"f": films[0], "m": films[1], "ml": dark}
    images["fl"] = sitk.Resample(dark, films[0], film_result.transform, sitk.sitkNearestNeighbor)
    for name, image in images.items():
        sitk.WriteImage(image, f"{name}.nrrd")
    points = inner_points(films[0])
    for name, values in [("fp", points), ("mp", moved(film_result.transform, points) + np.array([3, 4]))]:
        np.savetxt(f"{name}.csv", values, delimiter=",", header="x,y", comments="")
    header = "Fixed;Moving;Fixed labels;moving_labels;fixed_landmarks;moving_landmarks"
    (tmp_path / "pairs.csv").write_text(
        f"{header}\r\n=cmd();m.nrrd\r\n;;\r\nf.nrrd;m.nrrd;fl.nrrd;ml.nrrd;fp.csv;mp.csv\r\n", "utf-8-sig"
    )

    assert run("batch", "pairs.csv", "-o", "out").exit_code == 2

    bad, good = csv.DictReader((tmp_path / "out/summary.csv").read_text().splitlines())
    assert (bad["verdict"], bad["fixed"]) == ("refused", "'=cmd()")
    assert (good["verdict"], float(good["dice"]), float(good["landmark_error"])) == (
        "ok",
        1,
        pytest.approx(5 / films[1].GetSpacing()[0], abs=0.01),  # in pixels
    )
    assert not (tmp_path / "out/0001").exists()
    assert set(contents(tmp_path / "out/0002")) == FILES | {"volumes.csv"}


@pytest.mark.parametrize("example", ["radiograph", "ct"])
def test_demo_says_where_its_picture_is(tmp_path, example):
    outcome = run("demo", "-o", tmp_path, "--example", example)
    assert outcome.exit_code == 0
    assert str(tmp_path / "overview.png") in outcome.stdout
    assert array(sitk.ReadImage(tmp_path / "overview.png")).std() > 30


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "cascadewarp", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "register" in finished.stdout
    assert "torch" not in finished.stderr
