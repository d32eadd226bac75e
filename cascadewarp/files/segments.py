"""Label maps and Slicer's segmentation files, as lists of named segments."""

import re

import numpy as np
import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.files.intensity import MAX_LABELS
from cascadewarp.files.reading import ImageSource, read_layers, structures_in
from cascadewarp.files.segmentation import Segment

Labels = ImageSource | list[Segment]


def read_segments(source: Labels, image: sitk.Image, role: str) -> list[Segment]:
    """The segments of a label map, .seg.nrrd file, RT Structure Set or DICOM SEG that lies with `image`."""
    if isinstance(source, list):
        return source
    if (structures := structures_in(source, image)) is not None:
        return structures.segments
    layers, tags = read_layers(source, image, role)
    if tags:
        return _named_segments(layers, tags, role)
    voxels = sitk.GetArrayViewFromImage(layers[0])
    values = np.unique(voxels[voxels != 0])
    if not 0 < len(values) <= MAX_LABELS or (values % 1 != 0).any():
        raise InputError(f"The {role} are no label map; give one with 1 to {MAX_LABELS} whole numbers beside 0.")
    return [Segment(layers[0], int(value)) for value in values]


def _named_segments(layers: list[sitk.Image], tags: dict[str, str], role: str) -> list[Segment]:
    numbers = sorted(int(match[1]) for key in tags if (match := re.fullmatch(r"Segment(\d+)_Name", key)))
    segments = []
    try:
        for number in numbers:  # files from before Slicer 4.11 have one segment in each layer, and neither tag
            layer = layers[int(tags.get(f"Segment{number}_Layer", number))]
            value = int(tags.get(f"Segment{number}_LabelValue", 1))
            color = tuple(map(float, tags.get(f"Segment{number}_Color", "").split())) or None
            segments.append(Segment(layer, value, tags[f"Segment{number}_Name"], color))
    except (IndexError, ValueError) as error:
        raise InputError(f"The {role} list segments that they do not hold; save them again.") from error
    return segments
