"""What the panel offers and chooses by itself: images to register, and results to read."""

from datetime import date

import slicer

from CascadeWarpLib.scene import dicom, images, nodes
from CascadeWarpLib.scene.results import Result, allResults, resultsOfPair

type Volume = slicer.vtkMRMLScalarVolumeNode

NO_IMAGES = "vtkMRMLLabelMapVolumeNode", "vtkMRMLDiffusionWeightedVolumeNode", "vtkMRMLDiffusionTensorVolumeNode"
_PICTURE_ATTRIBUTE = "CascadeWarp.Picture"


def markAsPicture(volume: Volume) -> None:
    volume.SetAttribute(_PICTURE_ATTRIBUTE, "true")


def pictures(scene: slicer.vtkMRMLScene) -> list[Volume]:
    """The volumes that are only for looking at, such as Jacobians and subtractions. A warped image is not one."""
    ofResults = {node for result in allResults(scene) for node in result.outputs if node is not result.warped}
    volumes = nodes.nodesOfClass("vtkMRMLScalarVolumeNode", scene)
    return [volume for volume in volumes if volume in ofResults or volume.GetAttribute(_PICTURE_ATTRIBUTE)]


def loadedImages(scene: slicer.vtkMRMLScene, dimension: int) -> list[Volume]:
    """The user's own radiographs or volumes: the latest first if all have dates, and else in the order of loading."""
    found = [
        volume
        for volume in nodes.nodesOfClass("vtkMRMLScalarVolumeNode", scene)
        if not (any(map(volume.IsA, NO_IMAGES)) or volume.GetHideFromEditors() or nodes.isOutput(volume))
        and images.dimensionOf(volume) == dimension
    ]
    return latestFirst(found)


def ownSegmentations(scene: slicer.vtkMRMLScene) -> list[slicer.vtkMRMLSegmentationNode]:
    """The user's, and not those that were made here."""
    return [node for node in nodes.nodesOfClass("vtkMRMLSegmentationNode", scene) if not nodes.isOutput(node)]


def latestFirst(volumes: list[Volume]) -> list[Volume]:
    """Unchanged unless all have dates."""
    dates = {volume: dicom.acquired(volume) for volume in volumes}
    return (
        sorted(volumes, key=lambda volume: dates[volume] or date.min, reverse=True) if all(dates.values()) else volumes
    )


def priorsFirst(fixed: Volume, movings: list[Volume]) -> list[Volume]:
    """The latest first, but those of the fixed image's own day last."""
    today = dicom.acquired(fixed)
    return sorted(latestFirst(movings), key=lambda volume: today is not None and dicom.acquired(volume) == today)


def suggestPair(loaded: list[Volume], fixed: Volume | None, moving: Volume | None) -> tuple[Volume | None, ...]:
    """Fills what is None from `loadedImages`. The moving image is a prior of the same contrast, if there is one."""
    fixed = fixed or next((volume for volume in loaded if volume is not moving), None)
    if moving is None and fixed is not None:
        others = priorsFirst(fixed, [volume for volume in loaded if volume is not fixed])
        others = ofPatient(fixed, others) or others
        moving = next((each for each in others if _isAlike(each, fixed)), next(iter(others), None))
    return fixed, moving


def ofPatient(image: Volume, volumes: list[Volume]) -> list[Volume]:
    """Without those whose patient ID is another than that of `image`."""
    own = dicom.tags(image).get("PatientID")
    return [volume for volume in volumes if own is None or dicom.tags(volume).get("PatientID", own) == own]


def likeWithLike(fixed: Volume, movings: list[Volume]) -> list[tuple[Volume, Volume]]:
    """Among `movings`, each other series of the fixed image's day with each prior of that series' contrast."""
    if (today := dicom.acquired(fixed)) is None:
        return []
    dates = {volume: dicom.acquired(volume) for volume in movings if not _isAlike(volume, fixed)}
    current = [volume for volume, day in dates.items() if day == today]
    priors = [volume for volume, day in dates.items() if day not in (None, today)]
    pairs = ((next((each for each in current if _isAlike(each, prior)), None), prior) for prior in latestFirst(priors))
    return [(series, prior) for series, prior in pairs if series is not None]


def seriesBeside(volume: Volume) -> list[Volume]:
    """The volumes that the scanner aligned with this one."""
    frame = images.dimensionOf(volume) == 3 and dicom.tags(volume).get("FrameOfReferenceUID")
    loaded = loadedImages(volume.GetScene(), 3) if frame else []
    return [each for each in loaded if dicom.tags(each).get("FrameOfReferenceUID") == frame]


def _isAlike(one: Volume, other: Volume) -> bool:
    return (contrast := dicom.contrast(one)) is not None and contrast == dicom.contrast(other)


def listedResults(scene: slicer.vtkMRMLScene, dimension: int) -> list[Result]:
    """Those of each fixed image together, with the latest prior first and the other series of its day last."""
    results = [result for result in allResults(scene) if result.fixed and images.dimensionOf(result.fixed) == dimension]
    fixed, loaded = [result.fixed for result in results], nodes.nodesOfClass("vtkMRMLVolumeNode", scene)

    def place(result: Result) -> tuple[int, ...]:
        days = result.daysEarlier
        return fixed.index(result.fixed), days == 0, days or 0, [*loaded, None].index(result.moving)

    return sorted(results, key=place)


def resultFor(fixed: Volume | None, moving: Volume | None, chosen: Result | None) -> Result | None:
    """The result to show for a pair: `chosen` if it is the pair's, or else the latest that did not fail."""
    if chosen is not None and chosen.exists and (chosen.fixed, chosen.moving) == (fixed, moving):
        return chosen
    if fixed is None or moving is None or fixed.GetScene() is None:
        return None
    return max(reversed(resultsOfPair(fixed, moving)), key=lambda result: not result.failed, default=None)


def usableResults(fixed: Volume) -> list[Result]:
    """One for each image that is registered to `fixed`, in the order of `listedResults`."""
    listed = listedResults(fixed.GetScene(), images.dimensionOf(fixed))
    return [result for result in listed if resultFor(fixed, result.moving, None) == result]
