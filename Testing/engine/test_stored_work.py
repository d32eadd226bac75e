"""Result folders, batches and weights of earlier releases."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from measures import array
from test_command_line import contents, run

import cascadewarp
from cascadewarp.files.landmarks import read_landmarks
from cascadewarp.results.report import Report
from Testing.stored import ARCHIVES, unpack


@pytest.fixture(autouse=True, params=ARCHIVES, ids=lambda archive: archive.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(request.param, tmp_path))


def rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


@pytest.mark.parametrize(("name", "dimension"), [("film", 2), ("ct", 3)])
def test_a_result_carries_as_it_did_and_is_left_as_it_was(name, dimension):
    before = contents(Path(name))
    assert run("apply", name, f"{name}_points.csv", "-o", "points.csv").exit_code == 0
    expected_mm = read_landmarks(Path(f"{name}_points_carried.csv"), dimension)
    assert np.allclose(read_landmarks(Path("points.csv"), dimension), expected_mm, atol=0.05)

    assert run("apply", name, f"{name}_moving_labels.nrrd", "-o", "labels.nrrd").exit_code == 0
    labels, expected = (array(sitk.ReadImage(file)) for file in ("labels.nrrd", f"{name}_labels_carried.nrrd"))
    assert (labels != expected).sum() < 0.02 * expected.sum()

    warped = array(cascadewarp.load(name).carry(f"{name}_moving.nrrd", labels=False)).astype(float)
    assert np.abs(warped - array(sitk.ReadImage(f"{name}/warped.nrrd"))).mean() < 1

    assert run("invert", name, "-o", "inverse.h5").exit_code == 0
    assert run("volumes", name, f"{name}_fixed_labels.nrrd", "-o", "sizes.csv").exit_code == 0
    assert float(rows("sizes.csv")[0]["ratio"]) == pytest.approx(float(rows(f"{name}/volumes.csv")[0]["ratio"]), 0.01)
    assert contents(Path(name)) == before


@pytest.mark.parametrize("name", ["film", "ct", "batch/0001"])
def test_a_report_keeps_all_that_it_said(name):
    stored = json.loads(Path(name, "report.json").read_text())
    report = Report.from_json(stored)
    derived = {"fixed_grid", "moving_grid", "distance_unit", "metrics", "files"}
    assert {key: report[key] for key in stored.keys() - derived} == {
        key: stored[key] for key in stored.keys() - derived
    }


def test_a_result_is_a_start_and_can_be_replaced():
    assert (
        run("register", "film_fixed.nrrd", "film_moving.nrrd", "--start", "film/transform.h5", "-o", "on").exit_code
        == 0
    )
    assert run("register", "film_fixed.nrrd", "film_moving.nrrd", "--quality", "fast", "-o", "film").exit_code == 0
    assert "volumes.csv" not in contents(Path("film"))


def test_a_batch_is_taken_up_and_a_removed_rows_result_is_kept():
    first = contents(Path("batch/0001"))
    Path("films.csv").write_text("fixed,moving\nfilm_moving.nrrd,film_fixed.nrrd\n")
    for kept in (None, True):  # another engine made them, so they are done again once
        [line] = cascadewarp.register_batch("films.csv", "batch", quality="fast")
        assert (line["verdict"] in ("ok", "check"), line.get("resumed")) == (True, kept)
    assert contents(Path("batch/0002/outdated")) == first


def test_trained_weights_register():
    pair, options = ("ct_fixed.nrrd", "ct_moving.nrrd"), {"task": "general", "quality": "fast", "patients": "different"}
    own, shipped = (cascadewarp.register(*pair, weights=weights, **options) for weights in ("run/weights.npz", None))
    assert (own.report["weights"], own.report["verdict"] != "failed") == ("weights.npz", True)
    assert not np.array_equal(array(own.jacobian), array(shipped.jacobian))


def test_a_training_run_keeps_its_weights_when_named_again():
    with np.load("run/weights.npz") as file:
        before = {name: file[name] for name in file if name != "header"}
    assert run("train", "cts.csv", "--config", "training.toml", "-o", "run").exit_code == 0
    with np.load("run/weights.npz") as file:
        assert all(np.array_equal(file[name], values) for name, values in before.items())
