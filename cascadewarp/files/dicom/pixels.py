"""The values of frames, decompressed and in the units of their header."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.pixels import apply_color_lut, get_decoder
from pydicom.uid import MultiFrameGrayscaleWordSecondaryCaptureImageStorage

from cascadewarp.files.dicom.frames import PIXEL_DATA, Frame
from cascadewarp.files.intensity import LUMINANCE
from cascadewarp.files.paths import itk_path

_MOST_THREADS = 8
_PIXEL_MODULE = (
    "SamplesPerPixel",
    "PhotometricInterpretation",
    "PlanarConfiguration",
    "NumberOfFrames",
    "Rows",
    "Columns",
    "BitsAllocated",
    "BitsStored",
    "HighBit",
    "PixelRepresentation",
    "PixelData",
)


def real_values(frames: Sequence[Frame]) -> np.ndarray:
    """``(frames, rows, columns)``, each frame under its own slope: Hounsfield units, Bq/ml, gray.

    Whole numbers stay integers, and all else is float32.
    """
    scales = np.array([_slope_and_intercept(frame) for frame in frames])
    scaled, fractional = (scales != (1, 0)).any(), (scales % 1 != 0).any()
    values = np.empty((len(frames), *frames[0].shape), np.float32 if fractional else np.int16)
    for count, (index, plane) in enumerate(stored_planes(frames)):
        slope, intercept = scales[index]
        if count == 0 and not scaled:
            values = np.empty(values.shape, plane.dtype.newbyteorder("="))
        if values.dtype.kind != "f":
            low, high = sorted(slope * float(end) + intercept for end in (plane.min(), plane.max()))
            if plane.dtype.kind == "f" or low < np.iinfo(values.dtype).min or high > np.iinfo(values.dtype).max:
                values = values.astype(np.float32)
        if slope == 1 and values.dtype.kind != "f":
            np.add(plane, np.int32(intercept), out=values[index], casting="unsafe")
        else:
            values[index] = plane * slope + intercept
    return values


def stored_planes(frames: Sequence[Frame]) -> Iterator[tuple[int, np.ndarray]]:
    """Each frame's index in `frames` and its stored values, in the order that decodes every file once."""
    by_file: dict[int, list[int]] = {}
    for index, frame in enumerate(frames):
        by_file.setdefault(id(frame.header), []).append(index)
    headers = [frames[indices[0]].header for indices in by_file.values()]
    for indices, planes in zip(by_file.values(), _each_decoded(headers), strict=True):
        for index in indices:
            yield index, planes[frames[index].index][frames[index].tile or ...]


def _slope_and_intercept(frame: Frame) -> tuple[float, float]:
    if (gray_per_unit := frame.get("DoseGridScaling")) is not None:
        return float(gray_per_unit), 0.0
    return float(frame.get("RescaleSlope", 1)) or 1.0, float(frame.get("RescaleIntercept", 0))


def _each_decoded(headers: list[Dataset]) -> Iterator[np.ndarray]:
    """Compressed slices are decoded side by side, as ITK leaves Python free: JPEG 2000 takes 30 ms for each."""
    if not headers[0].file_meta.TransferSyntaxUID.is_compressed:
        yield from map(_decoded, headers)
        return
    threads = min(sitk.ProcessObject.GetGlobalDefaultNumberOfThreads(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        for some in batched(headers, 4 * threads):  # so that few wait in memory
            yield from pool.map(_decoded, some)


def _decoded(header: Dataset) -> np.ndarray:
    """All frames of a file, in gray. The header does not keep the bytes."""
    syntax = header.file_meta.TransferSyntaxUID
    keyword = next(keyword for keyword in PIXEL_DATA if keyword in header)
    on_disk = header.get_item(keyword, keep_deferred=True)
    try:
        planes = _decoded_by_itk(header) if syntax.is_compressed else get_decoder(syntax).as_array(header)[0]
    finally:
        header[keyword] = on_disk
    if header.PhotometricInterpretation == "PALETTE COLOR":
        planes = apply_color_lut(planes, header)
    elif header.get("SamplesPerPixel", 1) == 1:
        return planes.reshape(-1, header.Rows, header.Columns)
    return (planes[..., :3] @ LUMINANCE).round().astype(planes.dtype).reshape(-1, header.Rows, header.Columns)


def _decoded_by_itk(header: Dataset) -> np.ndarray:
    """ITK has the codecs that pydicom lacks. It gets the pixels alone, so that it can rescale nothing."""
    bare = Dataset({header[keyword].tag: header[keyword] for keyword in _PIXEL_MODULE if keyword in header})
    if bare.get("SamplesPerPixel", 1) == 1:
        bare.add_new("PhotometricInterpretation", "CS", "MONOCHROME2")
    bare.SOPClassUID, bare.SOPInstanceUID = MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "2.25.0"
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = header.file_meta.TransferSyntaxUID
    with TemporaryDirectory() as folder:
        path = itk_path(Path(folder)) / "pixels.dcm"
        bare.save_as(path, enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
