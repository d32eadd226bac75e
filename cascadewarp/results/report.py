"""What is known about a registration, as one typed and immutable record."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, NoReturn, Self

from cascadewarp.options import Side

Verdict = Literal["ok", "check", "failed"]
Motion = Literal["rigid", "affine", "deformable"]
Figures = dict[str, Any]

FORMAT_VERSION = 1
_ONLY_WHEN_KNOWN = {
    "uncertainty",
    "choices",
    "digests",
    "guides",
    "verdict_without_guides",
    "inputs",
    "labels",
    "volume_change",
    "landmarks",
    "both_ways",
    "fingerprint",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Report(dict[str, Any]):
    """Each field is also an item, in its JSON form, so that ``report["verdict"]`` and ``json.dumps`` work.

    `dataclasses.replace` makes a changed copy. Fields with a default may be absent from a stored report.
    """

    format_version: int = FORMAT_VERSION
    cascadewarp: str
    verdict: Verdict
    warnings: tuple[str, ...]
    situation: str = ""  # in plain words, such as "Head, CT and MR, one patient: rigid"
    task: str
    motion: Motion = "deformable"
    same_patient: bool | None = None
    region: str | None = None
    modalities: tuple[str, ...] = ()  # of the fixed and the moving image
    earlier: Side = "moving"  # by acquisition date; without dates, the moving image
    days_apart: int | None = None
    seconds: float  # from images in memory to the finished transform
    device: str
    start: str  # the start that won

    # The settings
    quality: str
    affine_only: bool
    rigid_only: bool = False
    smoothness: float
    choices: dict[str, str] | None = None  # the task, patients and polarity as asked for, which may be "auto"
    weights: str
    weights_sha256: str | None
    masks: tuple[Side, ...]
    created: str
    versions: dict[str, str]

    # What was found in the images
    calibrated: bool
    negatives: tuple[Side, ...]
    same_contrast: bool
    overlap: float
    local_correlation: float
    jacobian_divided_by: float

    uncertainty: Figures | None = None  # of the error map: median, p90, and worst_mm, a point of the fixed image
    digests: dict[Side, Figures] | None = None  # opaque hashes, by which other images are told from these

    # Added by a correction. Before and after is a distance, but for a contour its Dice overlap.
    guides: list[Figures] | None = None  # name, kind, status, before, after; of a point also fixed_mm and moving_mm
    verdict_without_guides: Verdict | None = None

    # Added by scoring and by batches
    inputs: dict[str, str] | None = None
    labels: Figures | None = None
    volume_change: list[Figures] | None = None
    landmarks: Figures | None = None
    both_ways: Figures | None = None
    fingerprint: str | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None or name not in _ONLY_WHEN_KNOWN:
                dict.__setitem__(self, name, list(value) if isinstance(value, tuple) else value)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """From the content of a report.json of any release, of which the derived figures are left out."""
        values = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        values.setdefault("motion", "affine" if stored["affine_only"] else "deformable")
        for name in values.keys() & {"warnings", "modalities", "masks", "negatives"}:
            values[name] = tuple(values[name])
        return cls(**values)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_json, (dict(self),)

    def _refuse(self, *_arguments: Any, **_keywords: Any) -> NoReturn:
        raise TypeError("A report cannot be changed; dict(report) is a copy that can.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse
