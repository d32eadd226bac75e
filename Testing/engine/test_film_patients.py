import numpy as np
import pytest
import SimpleITK as sitk
import torch
from measures import array, like
from scipy import ndimage

import cascadewarp
from cascadewarp.networks.weights import Weights, load_weights, save_weights, shipped_weights


def another_chest(film, shoulder_drop_pixels):
    """Only one real chest is at hand, so: its broad shades, ribs at another pitch and slope, and another build."""
    values = array(film)
    rows, columns = np.indices(values.shape)
    down, across = 2 * rows / len(values) - 1, 2 * columns / values.shape[1] - 1
    shades = ndimage.gaussian_filter(values, 12)
    ribs = ndimage.map_coordinates(values - shades, (1.5 * rows - 120 * across**2, columns), order=1, mode="reflect")
    source = rows - shoulder_drop_pixels * (across**2 - 0.3), columns - 50 * across * down + 14 * np.sin(7 * down)
    return like(ndimage.map_coordinates(shades + ribs, source, order=1, mode="nearest"), film)


@pytest.fixture(scope="module")
def stranger(films):
    return another_chest(films[1], 50)


def doubts_the_patient(report):
    return any("different people" in warning for warning in report.warnings)


def test_a_follow_up_film_raises_no_doubt(film_result):
    assert (film_result.report.verdict, film_result.report.same_patient) == ("ok", True)


@pytest.mark.parametrize("options", [{}, {"quality": "fast"}, {"rigid_only": True}])
def test_another_chest_is_not_ok(films, stranger, options):
    report = cascadewarp.register(films[0], stranger, **options).report
    assert report.verdict != "ok"
    assert doubts_the_patient(report)


@pytest.mark.parametrize("patients", ["same", "different"])
def test_the_users_word_stands(films, stranger, patients):
    report = cascadewarp.register(films[0], stranger, patients=patients, quality="fast").report
    assert not doubts_the_patient(report)
    assert report.same_patient is (patients == "same")


@pytest.mark.parametrize(("shoulder_drop_pixels", "is_strong"), [(-15, False), (50, True)])
def test_equal_identifiers_outweigh_only_a_mild_doubt(films, shoulder_drop_pixels, is_strong):
    pair = sitk.Image(films[0]), another_chest(films[1], shoulder_drop_pixels)
    assert doubts_the_patient(cascadewarp.register(*pair, quality="fast").report)
    for film in pair:
        film.SetMetaData("0010|0020", "A1")
    assert doubts_the_patient(cascadewarp.register(*pair, quality="fast").report) is is_strong


def test_weights_without_a_likeness_network_still_tell_patients_apart(films, stranger, tmp_path):
    shipped = load_weights(shipped_weights("chest-xray"), None, torch.device("cpu"))
    older = Weights(shipped.task, {name: shipped.networks[name] for name in ("segmenter", "cabn")})
    save_weights(older, tmp_path / "older.npz")
    for moving, is_doubted in ((films[1], False), (stranger, True)):
        report = cascadewarp.register(films[0], moving, quality="fast", weights=tmp_path / "older.npz").report
        assert doubts_the_patient(report) is is_doubted


def test_a_mirrored_film_of_the_same_patient_is_only_called_mirrored(films):
    [warning] = cascadewarp.register(films[0], like(array(films[1])[:, ::-1], films[1]), quality="fast").report.warnings
    assert "mirrored" in warning
