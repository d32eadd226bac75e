"""A small planning scan with its structures and dose, a second scan, and results whose transform is known."""

from types import SimpleNamespace

import dicom_files
import numpy as np
import SimpleITK as sitk
from dicom_files import circle, save, slices

from cascadewarp.files.identity import image_digests
from cascadewarp.files.reading import read_image
from cascadewarp.results.itk_transform import field_raster, to_transform
from cascadewarp.results.report import Report
from cascadewarp.results.result import Result

COLORS = {"Ring": (255, 0, 0), "Islands": (0, 200, 90), "Läsion": (20, 40, 250)}
VOLUMES_MM3 = {"Ring": np.pi * (20**2 - 9**2 + 3**2) * 15, "Islands": np.pi * 2 * 6**2 * 9, "Läsion": np.pi * 16 * 9}


def image_of(function, size, spacing, origin, turn=(0, 0, 0), dtype=np.int16):
    grid = sitk.Image(size, sitk.sitkUInt8)
    grid.SetSpacing(spacing)
    grid.SetOrigin(origin)
    grid.SetDirection(sitk.Euler3DTransform((0, 0, 0), *turn).GetMatrix())
    image = sitk.GetImageFromArray(function(positions(grid)).astype(dtype))
    image.CopyInformation(grid)
    return image


def positions(image):
    axes = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return np.indices(image.GetSize()).T @ axes.T + image.GetOrigin()


def body(points):
    inside = 1 / (1 + np.exp((np.linalg.norm(points[..., :2], axis=-1) - 32) / 1.5))
    return -1000 + inside * (1040 + 200 * np.sin(points / (5, 7, 6)).sum(-1))


def gray(points):
    return 60 / (1 + np.exp((np.linalg.norm(points - (4, 0, 0), axis=-1) - 14) / 3))


def contours():
    """On the planes of the moving scan: a ring round an island, two islands, and a small lesion within the ring."""
    return {
        "Ring": [circle((1.3, 0.4, z), radius) for z in range(-6, 7, 3) for radius in (20, 9, 3)],
        "Islands": [circle((x, -24, z), 6) for z in (-3, 0, 3) for x in (-10, 9.2)],
        "Läsion": [circle((15, 1, z), 4) for z in (0, 3, 6)],
    }


def case(folder, modality="CT", **moving_fields):
    """Writes the series `fixed` and `moving`, and on the moving one `structures`, `segments` and `dose`."""
    fixed = image_of(lambda points: body(points + 2), [60, 56, 16], (1.4, 1.5, 2.5), (-41, -43, -19), (0.05, 0, 0.04))
    moving = image_of(body, [64, 64, 15], (1.25, 1.25, 3), (-40, -40, -21))
    sources = slices(moving, modality, study=2, **moving_fields)
    outlined = {name: (COLORS[name], each) for name, each in contours().items()}
    outlined |= {"Isocenter": ((9, 9, 9), [np.array([[4.0, 0, 0]])]), "Unused": ((1, 2, 3), [])}
    radius = np.linalg.norm(positions(moving) - (2, 0, 0), axis=-1)
    masks = {"Shell": (COLORS["Ring"], (radius > 7) & (radius < 14)), "Läsion": (COLORS["Läsion"], radius < 9)}
    dose = image_of(gray, [36, 36, 32], (2, 2, 2), (-33, -34, -31), dtype=float)
    return SimpleNamespace(
        fixed=save(slices(fixed, "MR" if modality == "MR" else "CT"), folder / "fixed"),
        segments=save(dicom_files.segmentation(sources, masks), folder / "segments.dcm"),
        moving=save(sources, folder / "moving"),
        structures=save(dicom_files.structure_set(outlined, study=2), folder / "structures.dcm"),
        dose=save(dicom_files.dose(dose, study=2), folder / "dose.dcm"),
        masks=masks,
    )


def known_result(fixed, moving, motion="deformable", **report):
    """A result of two paths or images under an "identity", a "rigid", an "affine" or a "deformable" transform."""
    fixed, moving = read_image(fixed), read_image(moving)
    n = fixed.GetDimension()
    affine, field = np.eye(n + 1), None
    if motion != "identity":
        affine[:3, :3] = np.reshape(sitk.Euler3DTransform((0, 0, 0), 0.04, -0.03, 0.1).GetMatrix(), (3, 3))
        affine[:3, :3] *= 1 if motion == "rigid" else (1.04, 0.97, 1)
        affine[:3, 3] = 3, -2, 1.2
    if motion == "deformable":  # on left-handed axes, which DICOM cannot hold
        bends = image_of(lambda points: 1.5 * np.sin(points[..., ::-1] / 14), [21] * 3, [6] * 3, [-60] * 3, dtype=float)
        field = field_raster(sitk.Flip(bends, [True, False, False]))
    stored = dict.fromkeys(["cascadewarp", "task", "start", "quality", "weights", "weights_sha256", "created"], "test")
    stored |= dict.fromkeys(["seconds", "smoothness", "overlap", "local_correlation", "jacobian_divided_by"], 1.0)
    stored |= {"verdict": "ok", "warnings": [], "device": "cpu", "affine_only": False, "masks": [], "versions": {}}
    stored |= {"calibrated": n == 3, "negatives": [], "same_contrast": True}
    stored["digests"] = {"fixed": image_digests(fixed), "moving": image_digests(moving)}
    return Result(fixed, moving, to_transform(affine, field), Report.from_json(stored | report), affine, field)
