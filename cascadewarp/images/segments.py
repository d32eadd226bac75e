"""Label maps and Slicer's segmentation files, as lists of named segments."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.images.reading import ImageSource, read_overlay

MAX_SEGMENTS = 1000
_KEPT_TAGS = re.compile(r"Segment\d+_\w+|Segmentation_(Master|Source)Representation")


@dataclass(frozen=True)
class Segment:
    """The voxels of `layer` that have `value`. Segments that overlap lie in different layers."""

    layer: sitk.Image
    value: int
    name: str | None = None

    @property
    def title(self) -> str:
        return self.name or f"Label {self.value}"


Labels = ImageSource | list[Segment]


def read_segments(source: Labels, image: sitk.Image, role: str) -> list[Segment]:
    """The segments of a label map or a .seg.nrrd file that lies with `image`."""
    if isinstance(source, list):
        return source
    layers, tags = read_layers(source, image, role)
    if tags:
        prefixes = sorted(
            (key[:-4] for key in tags if re.fullmatch(r"Segment\d+_Name", key)), key=lambda p: (len(p), p)
        )
        try:  # files from before Slicer 4.11 have one segment in each layer, and neither tag
            return [
                Segment(layers[int(tags.get(f"{p}Layer", i))], int(tags.get(f"{p}LabelValue", 1)), tags[f"{p}Name"])
                for i, p in enumerate(prefixes)
            ]
        except (IndexError, ValueError) as error:
            raise InputError(f"The {role} list segments that they do not hold; save them again.") from error
    voxels = sitk.GetArrayViewFromImage(layers[0])
    values = np.unique(voxels[voxels != 0])
    if not 0 < len(values) <= MAX_SEGMENTS or (values % 1 != 0).any():
        raise InputError(f"The {role} are no label map; give one with 1 to {MAX_SEGMENTS} whole numbers beside 0.")
    return [Segment(layers[0], int(value)) for value in values]


def read_layers(source: ImageSource, image: sitk.Image, role: str) -> tuple[list[sitk.Image], dict[str, str]]:
    """The scalar layers of `source`, and if it is a Slicer segmentation, the tags that name and color its segments."""
    if not isinstance(source, sitk.Image) and Path(source).name.lower().endswith(".seg.nrrd"):
        try:
            source = sitk.ReadImage(str(source))
        except RuntimeError as error:
            raise InputError(f"The {role} {source} cannot be read; check its path, or save it again.") from error
    if not isinstance(source, sitk.Image) or not source.HasMetaDataKey("Segment0_Name"):
        return [read_overlay(source, image, role)], {}
    count = source.GetNumberOfComponentsPerPixel()
    layers = [sitk.VectorIndexSelectionCast(source, index) for index in range(count)] if count > 1 else [source]
    tags = {key: source.GetMetaData(key) for key in source.GetMetaDataKeys() if _KEPT_TAGS.fullmatch(key)}
    return [read_overlay(layer, image, role) for layer in layers], tags


def looks_like_labels(image: sitk.Image) -> bool:
    """Whether an image has few values, all whole, in flat regions."""
    voxels = sitk.GetArrayViewFromImage(image)
    rows = voxels.reshape(-1, voxels.shape[-1])
    rows = rows[rows.any(1)]
    rows = rows[:: max(1, len(rows) // 500)]
    values = np.unique(rows)
    if len(values) > MAX_SEGMENTS or (values % 1 != 0).any():
        return False
    filled = rows[:, 1:] != 0
    return len(values) <= 16 or bool((rows[:, 1:] == rows[:, :-1])[filled].mean() > 0.6)
