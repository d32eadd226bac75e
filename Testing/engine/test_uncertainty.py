from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from measures import array, inner_points, known_warp, like, moved
from nilearn import datasets

import cascadewarp
from cascadewarp import Guides, correct
from cascadewarp.anatomy.study import Study
from cascadewarp.files.conversion import cube_to_lps_mm
from cascadewarp.results.trust.assessment import judged_by_map
from cascadewarp.results.trust.uncertainty import error_map
from cascadewarp.tensors.raster import Raster


def noisy(image, seed):
    return like(array(image) + np.random.default_rng(seed).normal(0, 3, image.GetSize()[::-1]), image)


@pytest.fixture(scope="module")
def brain():
    return sitk.BinShrink(sitk.ReadImage(datasets.MNI152_FILE_PATH, sitk.sitkFloat32), [2, 2, 2])


@pytest.fixture(scope="module")
def studies(brain):
    return Study(noisy(brain, 0)), Study(noisy(brain, 1))


@pytest.fixture(scope="module")
def still(studies):
    return cascadewarp.register(*studies, start="as-placed", quality="fast", task="general", patients="same")


def shifted(result, shift_mm):
    affine_mm = np.eye(4)
    affine_mm[:3, 3] = shift_mm
    return replace(result.deformation, affine_mm=affine_mm, field=None)


def test_the_map_covers_the_errors_of_a_known_warp_without_being_vague(brain):
    truth, points = known_warp(brain, 6), inner_points(brain, 0.45)
    result = cascadewarp.register(noisy(sitk.Resample(brain, truth), 0), noisy(brain, 1), task="general")
    errors = np.linalg.norm(moved(result.transform, points) - moved(truth, points), axis=1)
    bounds = result.error_map.at(points)
    assert np.mean(errors <= bounds) > 0.8
    assert np.median(bounds) < 4


def test_the_worst_place_is_where_the_transform_was_dented(still, studies):
    place = inner_points(still.fixed, 0, 1) + np.array([25, 10, 10])
    dented = correct(still, Guides(points_mm=(place, place + np.array([0, 10, 0]))), studies)
    errors = error_map(*studies, dented.deformation, dented.report)
    assert np.linalg.norm(errors.worst_places_mm(1) - place) < 20
    assert errors.at(place) > 2 * errors.at(place - np.array([60, 0, 0]))  # the guide is no evidence


def test_the_worst_places_are_not_on_the_faces_of_a_slab(still, studies):
    slabs = [Study(study.image[:, :, 30:60]) for study in studies]
    deformation = replace(shifted(still, [0, 0, 3]), fixed_grid=slabs[0].image, moving_grid=slabs[1].image)
    places = error_map(*slabs, deformation, still.report).worst_places_mm(3)
    assert [3 <= slabs[0].image.TransformPhysicalPointToIndex(place)[2] < 27 for place in places.tolist()] == [True] * 3


def test_it_is_high_in_a_cavity_beyond_the_overlap_and_in_the_air(still, studies):
    fixed = studies[0].image
    values = array(studies[1].image)
    values[34:54, 48:68, 24:44] = np.random.default_rng(0).normal(40, 3, (20, 20, 20))
    moving = Study(like(values, fixed)[:, :90])
    errors = error_map(studies[0], moving, replace(shifted(still, 0), moving_grid=moving.image), still.report)
    places = [(34, 58, 44), (49, 97, 40), (2, 2, 2), (66, 50, 44)]
    *unmatched, intact = errors.at(np.array([fixed.TransformIndexToPhysicalPoint(place) for place in places]))
    assert min(unmatched) > 5 > 2.5 > intact


@pytest.mark.parametrize(("shift_mm", "verdict"), [(0, "ok"), (0.5, "ok"), (4, "check"), (15, "check")])
def test_the_verdict_follows_the_map(still, studies, shift_mm, verdict):
    deformation = shifted(still, shift_mm)
    errors = error_map(*studies, deformation, still.report)
    assert judged_by_map(replace(still.report, verdict="ok"), errors, deformation, {}).verdict == verdict


def test_a_deformation_of_a_thin_slab_is_doubted_and_a_rigid_fit_of_it_is_not(still, studies):
    slabs = [Study(study.image[:, :, 36:54]) for study in studies]
    rigid = replace(shifted(still, 0), fixed_grid=slabs[0].image, moving_grid=slabs[1].image)
    field = Raster(torch.zeros(1, 3, 4, 4, 4), cube_to_lps_mm(slabs[0].image))
    report = replace(still.report, verdict="ok", warnings=())
    plain, bent = (
        judged_by_map(report, error_map(*slabs, each, report), each, {})
        for each in (rigid, replace(rigid, field=field))
    )
    assert (plain.verdict, bent.verdict) == ("ok", "check")
    assert "thin slab" in bent.warnings[0]


def test_it_is_high_in_featureless_tissue_and_beyond_the_fixed_image(still, brain):
    values = array(brain)
    values[32:56, 46:70, 22:46] = 0.8 * values.max()  # a block of 48 mm, whose faces match
    flat = [Study(noisy(like(values, brain), seed)) for seed in (0, 1)]
    errors = error_map(*flat, shifted(still, 0), still.report)
    places = [(34, 58, 44), (66, 50, -40), (66, 50, 44)]
    *unmatched, intact = errors.at(np.array([brain.TransformIndexToPhysicalPoint(place) for place in places]))
    assert min(unmatched) > 5 > 2.5 > intact


def test_only_what_is_within_the_masks_counts_for_the_verdict(still, studies):
    values = array(studies[1].image)
    values[:, :, 38:] = np.roll(values[:, :, 38:], 8, 1)
    moving, deformation, report = (
        Study(like(values, still.fixed)),
        shifted(still, 0),
        replace(still.report, verdict="ok"),
    )
    mask = np.zeros(values.shape, np.uint8)
    mask[:, :, :28] = 1
    errors = error_map(studies[0], moving, deformation, report)
    assert judged_by_map(report, errors, deformation, {}).verdict == "check"
    for side in ("fixed", "moving"):
        assert judged_by_map(report, errors, deformation, {side: like(mask, still.fixed)}).verdict == "ok"


def test_a_films_map_is_in_pixels_whatever_its_spacing(films, film_result):
    rescaled = [sitk.Image(film) for film in films]
    for film in rescaled:
        film.SetSpacing([7 * side for side in film.GetSpacing()])
    other = cascadewarp.register(*rescaled)
    assert other.error_map.unit == "px"
    assert other.report.uncertainty["median"] == pytest.approx(film_result.report.uncertainty["median"], rel=0.05)
