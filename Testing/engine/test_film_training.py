import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from measures import array, like
from scipy import ndimage

import cascadewarp
from cascadewarp.training.config import Augmentation, Loss, Motion, TrainingConfig
from cascadewarp.training.disease import with_lung_disease, with_veil
from cascadewarp.training.run import train


def trained(table, settings, validation=None):
    """The lines of the run's log."""
    train(table, settings, table.parent / "run", validation, "cpu", lambda *_: None)
    return [json.loads(line) for line in (table.parent / "run/log.jsonl").read_text().splitlines()]


@pytest.fixture
def patients_table(films, tmp_path):
    """Three pairs of one chest, each with a faint texture of its own, and each film with its own noise."""
    lines, rng, film = ["fixed,moving"], np.random.default_rng(0), sitk.BinShrink(films[0], [4, 4])
    values = array(film)
    for patient in range(3):
        marked = values + values.std() * ndimage.gaussian_filter(rng.normal(size=values.shape), 2)
        for visit in range(2):
            sitk.WriteImage(like(marked + rng.normal(0, 60, values.shape), film), tmp_path / f"{patient}-{visit}.nrrd")
        lines.append(f"{patient}-0.nrrd,{patient}-1.nrrd")
    (tmp_path / "pairs.csv").write_text("\n".join(lines))
    return tmp_path / "pairs.csv"


@pytest.mark.parametrize("paint", [with_lung_disease, with_veil])
def test_disease_brightens_the_lungs_and_nothing_far_from_them(paint):
    lungs = torch.zeros(1, 1, 128, 128)
    lungs[..., 30:90, 25:58] = lungs[..., 30:90, 70:103] = 1
    film = 0.6 - 0.3 * lungs + 0.05 * torch.rand(lungs.shape, generator=torch.manual_seed(0))
    added = torch.cat([paint(film, lungs, 3) - film for _ in range(20)])
    assert added.min() >= 0
    assert (added * lungs).sum() / (20 * lungs.sum()) > 0.02
    assert added[..., 112:, :].max() < 1e-3
    assert paint(film, 0 * lungs, 3).equal(film)


def test_a_likeness_network_learns_and_is_calibrated(patients_table):
    architecture = {"side": 64, "widths": [8, 16], "descriptor_length": 8}
    settings = TrainingConfig("chest-xray", "likeness", steps=20, checkpoint_steps=10, learning_rate=0.02)
    plain = {"augmentation": Augmentation(0, 0, 0, 0, contrast=0), "motion": Motion(0, 0, 2, 0)}
    settings = replace(settings, from_scratch=True, architecture=architecture, **plain)
    first, last = trained(patients_table, settings, patients_table)
    assert last["regions"] < 0.8 * first["regions"]
    with np.load(patients_table.parent / "run/weights.npz") as weights:
        assert 0 < weights["likeness.stranger_deviation"] < 0.5


def test_a_likeness_network_needs_patients_to_calibrate_on(patients_table):
    with pytest.raises(cascadewarp.InputError, match="give --validation"):
        trained(patients_table, TrainingConfig("chest-xray", "likeness"))


def test_a_segmenter_is_charged_for_an_outline_that_disease_moves(films, film_result, tmp_path):
    sitk.WriteImage(films[0], tmp_path / "film.nrrd")
    sitk.WriteImage(sitk.Resample(film_result.film_subtraction.lungs, films[0]), tmp_path / "lungs.nrrd")
    (tmp_path / "films.csv").write_text("fixed,fixed_labels\nfilm.nrrd,lungs.nrrd")
    settings = TrainingConfig("chest-xray", "segmenter", steps=1, batch_size=4, loss=Loss(steadiness=1))
    [line] = trained(tmp_path / "films.csv", settings)
    assert 0 < line["steadiness"] < 0.05
