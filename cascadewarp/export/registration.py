"""The transform as a Spatial Registration or a Deformable Spatial Registration (DICOM PS3.3, C.20.2 and C.20.3).

In both, the fixed series is the Registered coordinate system and the moving one the Source. They point opposite ways:
a matrix takes Source points to Registered ones, and a deformation takes Registered points to Source ones.
"""

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, uid

from cascadewarp.export.objects import (
    RESEARCH,
    Series,
    code,
    decimals,
    item,
    new_object,
    state_content_time,
    state_laterality,
)
from cascadewarp.files.conversion import to_image
from cascadewarp.files.segmentation import corners_mm
from cascadewarp.results.deformation import Deformation
from cascadewarp.tensors.raster import Raster


def registration_object(deformation: Deformation, fixed: Series, moving: Series) -> Dataset:
    field = deformation.field
    kind = uid.SpatialRegistrationStorage if field is None else uid.DeformableSpatialRegistrationStorage
    made = new_object(fixed, kind, "REG", 9003, "Registration")
    state_content_time(made)
    state_laterality(made, fixed)
    made.ContentLabel, made.ContentDescription, made.ContentCreatorName = "REGISTRATION", RESEARCH, None
    if field is None:
        to_fixed_mm = np.linalg.inv(deformation.affine_mm)
        made.RegistrationSequence = [_matrix_item(fixed, np.eye(4), True), _matrix_item(moving, to_fixed_mm, False)]
    else:
        source = _deformation_item(moving, False)
        source.PreDeformationMatrixRegistrationSequence = [_matrix(np.eye(4))]
        source.PostDeformationMatrixRegistrationSequence = [_matrix(np.eye(4))]
        source.DeformableRegistrationGridSequence = [_grid(deformation, field)]
        made.DeformableRegistrationSequence = [_deformation_item(fixed, True), source]
    _list_instances(made, fixed, moving)
    return made


def is_rigid_motion(deformation: Deformation) -> bool:
    return deformation.field is None and _is_rotation(deformation.affine_mm[:3, :3])


def _is_rotation(linear: np.ndarray) -> bool:
    return bool(np.allclose(linear.T @ linear, np.eye(3), atol=1e-4) and np.linalg.det(linear) > 0)


def _method(is_fixed: bool) -> list[Dataset]:
    return (
        code("125021", "Frame of Reference Identity") if is_fixed else code("125024", "Image Content-based Alignment")
    )


def _matrix(matrix_mm: np.ndarray) -> Dataset:
    linear = matrix_mm[:3, :3]
    if is_rigid := _is_rotation(linear):  # planning systems check this more strictly than single precision holds it
        left, _, right = np.linalg.svd(linear)
        linear = left @ right
    return item(
        FrameOfReferenceTransformationMatrixType="RIGID" if is_rigid else "AFFINE",
        FrameOfReferenceTransformationMatrix=decimals([*np.column_stack([linear, matrix_mm[:3, 3]]), (0, 0, 0, 1)]),
    )


def _matrix_item(series: Series, to_fixed_mm: np.ndarray, is_fixed: bool) -> Dataset:
    step = item(MatrixSequence=[_matrix(to_fixed_mm)], RegistrationTypeCodeSequence=_method(is_fixed))
    return item(
        FrameOfReferenceUID=series.first.get("FrameOfReferenceUID"),
        ReferencedImageSequence=series.references(),
        MatrixRegistrationSequence=[step],
    )


def _deformation_item(series: Series, is_fixed: bool) -> Dataset:
    return item(
        SourceFrameOfReferenceUID=series.first.get("FrameOfReferenceUID"),
        ReferencedImageSequence=series.references(),
        RegistrationTypeCodeSequence=_method(is_fixed),
    )


def _grid(deformation: Deformation, field: Raster) -> Dataset:
    """The whole transform as vectors at the cells of its own field, on the right-handed axes that DICOM requires.

    The affine part goes into the vectors, which linear interpolation keeps exact, since not every reader applies the
    matrices beside them.
    """
    cells = sitk.DICOMOrient(to_image(field.with_values(field.values[:, :1])), "LPS")
    axes, lengths = np.linalg.qr(np.reshape(cells.GetDirection(), (3, 3)))
    axes, spacing_mm = axes * np.sign(np.diag(lengths)), np.array(cells.GetSpacing())
    reach = corners_mm(cells) @ axes / spacing_mm
    size, origin_mm = np.ptp(reach, axis=0).round().astype(int) + 1, axes @ (reach.min(0) * spacing_mm)
    points_mm = origin_mm + (np.indices(size).T.reshape(-1, 3) * spacing_mm) @ axes.T  # columns change fastest
    return item(
        ImagePositionPatient=decimals(origin_mm),
        ImageOrientationPatient=decimals(axes.T[:2]),
        GridDimensions=size.tolist(),
        GridResolution=spacing_mm.tolist(),
        VectorGridData=(deformation.carry_points(points_mm, "moving") - points_mm).astype("<f4").tobytes(),
    )


def _list_instances(made: Dataset, fixed: Series, moving: Series) -> None:
    """The Common Instance Reference module, by which an archive finds the images of either series."""
    own, other = (
        item(SeriesInstanceUID=series.first.get("SeriesInstanceUID"), ReferencedInstanceSequence=series.references())
        for series in (fixed, moving)
    )
    made.ReferencedSeriesSequence = [own]
    if (study := moving.first.get("StudyInstanceUID")) != made.StudyInstanceUID:
        made.StudiesContainingOtherReferencedInstancesSequence = [
            item(StudyInstanceUID=study, ReferencedSeriesSequence=[other])
        ]
    elif other.SeriesInstanceUID != own.SeriesInstanceUID:
        made.ReferencedSeriesSequence.append(other)
    else:  # two phases of one series
        own.ReferencedInstanceSequence = Series(fixed.frames + moving.frames, fixed.image).references()
