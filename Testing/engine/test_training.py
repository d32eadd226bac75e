import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from measures import array, inner_points, known_warp, like, moved
from second_device import DEVICE, SecondDevice

import cascadewarp
from cascadewarp.recipes.catalog import TASKS
from cascadewarp.tensors.fields import inside, sample
from cascadewarp.training.cases import load_cases
from cascadewarp.training.config import Augmentation, Loss, Motion, TrainingConfig, read_config
from cascadewarp.training.dataset import load_datasets
from cascadewarp.training.pairs import PairSource
from cascadewarp.training.run import train

ROOT = Path(__file__).parents[2]
SMALL_CABN = """
task = "chest-xray"
network = "cabn"
from_scratch = true
batch_size = 2
checkpoint_steps = {checkpoint}
steps = {steps}
[architecture]
affine_widths = [8, 8]
bspline_widths = [8, 8, 8]
passes = 1
"""


@pytest.fixture
def film_table(film_files, tmp_path):
    (tmp_path / "pairs.csv").write_text(f"fixed,moving\n{film_files[0].name},{film_files[1].name}\n", "utf-8")
    return tmp_path / "pairs.csv"


@pytest.fixture
def chest_table(chests, tmp_path):
    """A pair with lung labels and exact landmarks."""
    truth = known_warp(chests[1], 8)
    images = {"fixed": sitk.Resample(chests[1], truth, sitk.sitkLinear, -1000), "moving": chests[1]}
    points = inner_points(chests[1])
    for (side, image), landmarks in zip(images.items(), (points, moved(truth, points))):
        sitk.WriteImage(image, tmp_path / f"{side}.nrrd")
        sitk.WriteImage((image > -950) * (image < -600), tmp_path / f"{side}_labels.nrrd")
        np.savetxt(tmp_path / f"{side}.csv", landmarks, delimiter=",", header="x,y,z", comments="")
    (tmp_path / "pairs.csv").write_text(
        "fixed,moving,fixed_labels,moving_labels,fixed_landmarks,moving_landmarks\n"
        "fixed.nrrd,moving.nrrd,fixed_labels.nrrd,moving_labels.nrrd,fixed.csv,moving.csv\n"
    )
    return tmp_path / "pairs.csv"


def config(folder, text):
    (folder / "config.toml").write_text(text)
    return read_config(folder / "config.toml")


def log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def ignore(step, figures):
    pass


def test_training_lowers_the_validation_loss_and_its_weights_register(films, film_table, tmp_path):
    train(
        film_table,
        config(tmp_path, SMALL_CABN.format(steps=60, checkpoint=5)),
        tmp_path / "run",
        film_table,
        "cpu",
        ignore,
    )
    first, *_, last = log(tmp_path / "run")
    assert last["validation_loss"] < 0.9 * first["validation_loss"]
    own, shipped = (
        cascadewarp.register(*films, quality="fast", weights=w) for w in (tmp_path / "run/weights.npz", None)
    )
    assert own.report["weights"] == "weights.npz"
    assert not np.array_equal(array(own.warped), array(shipped.warped))


def test_a_spot_finder_learns_to_take_nodules_away(film_table, tmp_path):
    settings = TrainingConfig("chest-xray", "spots", steps=150, from_scratch=True, patch=[96, 96], checkpoint_steps=5)
    train(film_table, settings, tmp_path / "run", film_table, "cpu", ignore)
    first, *_, last = log(tmp_path / "run")
    assert last["validation_nodules_left"] < 0.7 * first["validation_nodules_left"]


def test_a_run_does_not_resume_on_other_data(film_table, film_files, tmp_path):
    settings = config(tmp_path, SMALL_CABN.format(steps=1, checkpoint=1))
    train(film_table, settings, tmp_path / "run", None, "cpu", ignore)
    film_table.write_text(f"fixed,moving\n{film_files[1].name},{film_files[1].name}\n", "utf-8")
    with pytest.raises(cascadewarp.InputError, match="a run on other data"):
        train(film_table, settings, tmp_path / "run", None, "cpu", ignore)


def test_a_resumed_run_ends_where_an_unbroken_one_does(film_table, tmp_path):
    settings, steps = config(tmp_path, SMALL_CABN.format(steps=4, checkpoint=2)), []

    def interrupt(step, figures):
        if step == 3:
            raise KeyboardInterrupt

    train(film_table, settings, tmp_path / "whole", None, "cpu", ignore)
    with pytest.raises(KeyboardInterrupt):
        train(film_table, settings, tmp_path / "broken", None, "cpu", interrupt)
    train(film_table, settings, tmp_path / "broken", None, "cpu", lambda step, figures: steps.append(step))
    assert steps == [3, 4]
    with np.load(tmp_path / "whole/weights.npz") as whole, np.load(tmp_path / "broken/weights.npz") as broken:
        assert all(np.array_equal(whole[name], broken[name]) for name in whole)
    with pytest.raises(cascadewarp.InputError, match="another config"):
        train(film_table, TrainingConfig("chest-xray", "cabn"), tmp_path / "whole", None, "cpu", ignore)


def test_two_processes_share_a_run_under_torchrun(film_table, tmp_path):
    train(film_table, config(tmp_path, SMALL_CABN.format(steps=2, checkpoint=2)), tmp_path / "one", None, "cpu", ignore)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    words = ["train", film_table, "--config", tmp_path / "config.toml", "-o", tmp_path / "two", "--device", "cpu"]
    subprocess.run([*launcher, "-m", "cascadewarp", *words], check=True, cwd=ROOT, timeout=120)
    assert [line["step"] for line in log(tmp_path / "two")] == [2]
    with np.load(tmp_path / "one/weights.npz") as one, np.load(tmp_path / "two/weights.npz") as two:
        assert not np.array_equal(one["cabn.bub.head.weight"], two["cabn.bub.head.weight"])


@pytest.mark.parametrize(("preset", "terms"), [("lung", {"landmarks"}), ("abdomen", {"labels"}), ("brain", {"labels"})])
def test_the_published_pcnet_trains_with_each_preset(chest_table, tmp_path, preset, terms):
    text = (ROOT / "configs/published-pcnet.toml").read_text().replace("steps = 100000", "steps = 1")
    text = text.replace("[128, 128, 128]", "[32, 32, 32]").replace('preset = "lung"', f'preset = "{preset}"')
    train(chest_table, config(tmp_path, text), tmp_path / "run", None, "cpu", ignore)
    [line] = log(tmp_path / "run")
    assert set(line) == {"step", "similarity", "smoothness", *terms}
    assert line["similarity"] > 0


@pytest.mark.parametrize("synthetic_share", [0, 1])
def test_landmarks_follow_the_anatomy_through_alignment_and_augmentation(chest_table, synthetic_share):
    data, _ = load_datasets(chest_table, None, TASKS["lung-ct"], 0)
    settings = TrainingConfig(
        "lung-ct",
        "pcnet",
        synthetic_share=synthetic_share,
        motion=Motion(),
        augmentation=Augmentation(contrast=0, mirror_share=0.5),
    )
    torch.manual_seed(0)
    pair = PairSource(settings, 3, torch.device("cpu"), data.pairs, data.cases).draw((64, 64, 64))
    fixed_points, moving_points = (points[..., None, None] for points in pair.landmarks)
    seen = inside(fixed_points) * inside(moving_points) > 0
    values = [sample(pair.fixed.image, fixed_points)[seen], sample(pair.moving.image, moving_points)[seen]]
    assert torch.corrcoef(torch.stack(values))[0, 1] > 0.97


@pytest.mark.parametrize(
    ("task", "network"),
    [("chest-xray", "cabn"), ("chest-xray", "spots"), ("lung-ct", "pcnet"), ("general", "segmenter")],
)
def test_every_tensor_of_training_follows_the_device(task, network, request, tmp_path, monkeypatch):
    table = request.getfixturevalue("film_table" if task == "chest-xray" else "chest_table")
    settings = TrainingConfig(
        task,
        network,
        steps=1,
        batch_size=2,
        patch=[] if task == "chest-xray" else [32, 32, 32],
        from_scratch=network == "segmenter",
        architecture={"widths": [8, 16]} if network == "segmenter" else {},
        synthetic_share=0.5,
        augmentation=Augmentation(opacity_share=1, cut_share=1, random_contrast_share=1),
        loss=Loss(landmarks=1),
    )
    monkeypatch.setattr("cascadewarp.training.run.choose_device", lambda name, dimension: DEVICE)
    with SecondDevice():
        train(table, settings, tmp_path / "run", table, "auto", ignore)
    [line] = log(tmp_path / "run")
    assert any(name.startswith("validation") for name in line)


def test_a_label_above_255_becomes_no_other_organ(chest_table):
    labels = chest_table.with_name("fixed_labels.nrrd")
    sitk.WriteImage(sitk.ReadImage(labels, sitk.sitkInt16) * 1025, labels)
    (case,) = load_cases(chest_table.with_name("fixed.nrrd"), labels, TASKS["general"])
    assert not case.labels.values.any()


def test_a_segmenter_learns_organs_from_painted_label_maps(tmp_path):
    z, y, x = np.mgrid[-1:1:40j, -1:1:40j, -1:1:60j]
    balls = [(-0.5, -0.2, 0.3, 0.4), (0.6, 0.2, 0.3, 0.25), (-0.4, 0.4, -0.4, 0.25), (0.4, 0.4, -0.4, 0.25)]
    labels = np.select([(x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 < r**2 for a, b, c, r in balls], [1, 2, 3, 4])
    grid = sitk.Image(60, 40, 40, sitk.sitkUInt8)
    grid.SetSpacing([3.5] * 3)
    sitk.WriteImage(like(labels.astype(np.uint8), grid), tmp_path / "organs.nrrd")
    (tmp_path / "maps.csv").write_text("fixed,fixed_labels\n,organs.nrrd\n")
    settings = TrainingConfig(
        "abdomen-ct-mr",
        "segmenter",
        steps=30,
        batch_size=1,
        learning_rate=0.03,
        checkpoint_steps=10,
        from_scratch=True,
        patch=[32, 32, 32],
        classes=[[1], [2], [3], [4]],
        architecture={"widths": [8, 16]},
    )
    train(tmp_path / "maps.csv", settings, tmp_path / "run", None, "cpu", ignore)
    first, _, last = log(tmp_path / "run")
    assert last["cross_entropy"] < 0.7 * first["cross_entropy"]


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.stem)
def test_every_config_reads(path):
    assert read_config(path).task in TASKS


def test_the_reference_config_gives_every_key_with_its_default():
    path, defaults = ROOT / "configs/reference.toml", TrainingConfig(task="general", network="pcnet")
    assert read_config(path) == defaults
    keys = [key for part in (defaults, defaults.augmentation, defaults.motion, defaults.loss) for key in vars(part)]
    assert [key for key in keys if key not in path.read_text()] == []


def test_a_misspelled_setting_is_named(tmp_path):
    with pytest.raises(cascadewarp.InputError, match="stpes"):
        config(tmp_path, 'task = "chest-xray"\nnetwork = "cabn"\nstpes = 3')
