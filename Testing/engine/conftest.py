import pytest
import SimpleITK as sitk

import cascadewarp
from cascadewarp import examples


@pytest.fixture(scope="session")
def films():
    """The real radiograph and its simulated follow-up, at a quarter of their size."""
    return tuple(sitk.BinShrink(film, [4, 4]) for film in examples.radiograph_pair())


@pytest.fixture(scope="session")
def film_result(films):
    return cascadewarp.register(*films)


@pytest.fixture(scope="session")
def chests():
    return examples.phantom_pair(3)


@pytest.fixture(scope="session")
def chest_result(chests):
    return cascadewarp.register(*chests)


@pytest.fixture
def film_files(films, tmp_path):
    paths = tmp_path / "später fixed.png", tmp_path / "moving.png"
    for film, path in zip(films, paths):
        sitk.WriteImage(film, path)
    return paths
