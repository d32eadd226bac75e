import numpy as np
import pytest
import SimpleITK as sitk
from measures import array, like
from scipy import ndimage

import cascadewarp


@pytest.fixture(scope="module")
def stranger(films):
    """Only one real chest is at hand, so: its broad shades, the other side's ribs and vessels, and another build."""
    values = array(films[1])
    shades = ndimage.gaussian_filter(values, 12)
    values = shades + (values - shades)[:, ::-1]
    rows, columns = np.indices(values.shape)
    down, across = 2 * rows / len(values) - 1, 2 * columns / values.shape[1] - 1
    source = rows, columns + 40 * across * down + 14 * np.sin(7 * down)
    return like(ndimage.map_coordinates(values, source, order=1, mode="nearest"), films[1])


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


def test_equal_identifiers_outweigh_a_mild_doubt(films, stranger):
    pair = [sitk.Image(film) for film in (films[0], stranger)]
    for film in pair:
        film.SetMetaData("0010|0020", "A1")
    assert not doubts_the_patient(cascadewarp.register(*pair).report)
