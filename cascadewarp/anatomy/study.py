"""An image with what is known of it, from its header first and its pixels second."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import SimpleITK as sitk

from cascadewarp.files.header import read_header
from cascadewarp.files.identity import Digests, image_digests
from cascadewarp.files.intensity import hounsfield_offset
from cascadewarp.files.reading import ImageSource, read_image


class Study:
    """Pass one to `register` in place of an image, and its prepared forms serve every pair that it is in."""

    def __init__(self, source: ImageSource, role: str = "image") -> None:
        """`role` names the input in messages."""
        self.image: sitk.Image = read_image(source, role)
        self.header = read_header(self.image)
        self.source, self.role = source, role
        self._forms: dict[Hashable, Any] = {}

    @property
    def dimension(self) -> int:
        return self.image.GetDimension()

    @cached_property
    def hounsfield_offset(self) -> float | None:
        """What to add to the values of a CT to get Hounsfield units; None for any other image."""
        return hounsfield_offset(self.image)

    @cached_property
    def digests(self) -> Digests:
        return image_digests(self.image)

    def prepared[Form](self, key: Hashable, make: Callable[[], Form]) -> Form:
        """What `make` gives, made only once for each `key`."""
        if key not in self._forms:
            self._forms[key] = make()
        return self._forms[key]

    def forget(self) -> None:
        """Frees the prepared forms."""
        self._forms.clear()
