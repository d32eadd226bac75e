"""Digests by which a result knows its images again, without holding anything of the patient."""

import hashlib

import numpy as np
import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.files.header import read_header

type Digests = dict[str, str | None]


def image_digests(image: sitk.Image) -> Digests:
    """One digest of the pixels and their geometry, and one of the DICOM frame of reference if that is known."""
    geometry = np.round([*image.GetSize(), *image.GetOrigin(), *image.GetSpacing(), *image.GetDirection()], 3)
    content = hashlib.sha256((geometry + 0.0).tobytes())  # adding zero removes the sign of -0.0
    content.update(sitk.GetArrayViewFromImage(image).data)
    return {"content": content.hexdigest(), "frame_of_reference": frame_digest(read_header(image).frame_of_reference)}


def frame_digest(uid: str | None) -> str | None:
    return hashlib.sha256(uid.encode(errors="replace")).hexdigest() if uid else None


def check_frame(uid: str | None, own: str | None, other: str | None, side: str, name: str) -> None:
    """Refuses what is drawn in another frame of reference than the image `side`.

    `own` and `other` are the digests of that image's frame and of the other image's. Without `own`, anything passes.
    """
    if not uid or not own or frame_digest(uid) == own:
        return
    if frame_digest(uid) == other:
        raise InputError(f"{name} belongs to the other image, not to the {side} one; carry it the other way.")
    raise InputError(f"{name} belongs to neither registered image; pick one that was made on the {side} image.")
