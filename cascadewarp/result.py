"""What `register` returns."""

import json
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from cascadewarp.folders import replacing_results
from cascadewarp.geometry.jacobian import jacobian_determinant
from cascadewarp.geometry.raster import Raster
from cascadewarp.images.conversion import to_image
from cascadewarp.images.intensity import background_value
from cascadewarp.quality.pictures import overview
from cascadewarp.quality.report import report_html
from cascadewarp.quality.subtraction import subtract


@dataclass(frozen=True)
class Result:
    """The images lie on the fixed image's grid and are computed when first asked for."""

    fixed: sitk.Image
    moving: sitk.Image
    transform: sitk.Transform  # fixed points to moving points, in LPS millimetres
    report: dict[str, Any]
    _affine_mm: np.ndarray = field(repr=False)
    _field: Raster | None = field(repr=False)
    input_paths: tuple[Path, ...] = ()

    @cached_property
    def warped(self) -> sitk.Image:
        """The moving image in its own units and pixel type, with its background where it does not reach."""
        values = sitk.GetArrayViewFromImage(self._resampled)
        filled = np.where(np.isnan(values), background_value(self.moving), values)
        warped = sitk.GetImageFromArray(filled.astype(sitk.GetArrayViewFromImage(self.moving).dtype, copy=False))
        warped.CopyInformation(self.fixed)
        return warped

    @cached_property
    def jacobian(self) -> sitk.Image:
        """Local volume ratio: above 1, the anatomy is larger in the moving image than in the fixed one.

        Films differ in magnification, which is no change in the patient, so for them the mean ratio is divided out.
        """
        scale = float(np.linalg.det(self._affine_mm)) / self.report["jacobian_divided_by"]
        if self._field is None:
            uniform = sitk.Image(self.fixed.GetSize(), sitk.sitkFloat32) + scale
            uniform.CopyInformation(self.fixed)
            return uniform
        coarse = self._field.with_values(scale * jacobian_determinant(self._field.values))
        return sitk.Resample(to_image(coarse), self.fixed, sitk.AffineTransform(self.fixed.GetDimension()))

    @cached_property
    def subtraction(self) -> sitk.Image | None:
        """Fixed minus the intensity-matched warped image, 0 outside the overlap; None across modalities."""
        if not self.report["same_contrast"]:
            return None
        return subtract(self.fixed, self._resampled, opposite_polarity=len(self.report["negatives"]) == 1)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write every file or none. An earlier result in `folder` is replaced; any other file is left alone."""
        with replacing_results(Path(folder), self.input_paths) as staging:
            sitk.WriteTransform(self.transform, str(staging / "transform.h5"))
            for name in ("warped", "jacobian", "subtraction"):
                if (image := getattr(self, name)) is not None:
                    sitk.WriteImage(image, str(staging / f"{name}.nrrd"))
            overview(self).save(staging / "overview.png", compress_level=1)
            page = report_html(self.report, (staging / "overview.png").read_bytes())
            (staging / "report.html").write_text(page, encoding="utf-8")
            (staging / "report.json").write_text(json.dumps(self.report, indent=2) + "\n", encoding="utf-8")

    @cached_property
    def _resampled(self) -> sitk.Image:
        """NaN outside the moving image, so that one resampling gives the overlap too."""
        exact = sitk.sitkFloat64 if self.moving.GetSizeOfPixelComponent() == 8 else sitk.sitkFloat32
        return sitk.Resample(self.moving, self.fixed, self.transform, sitk.sitkLinear, np.nan, exact)
