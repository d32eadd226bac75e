"""The example pairs. They are generated, so they need no download."""

import slicer
from slicer.i18n import tr as _

from CascadeWarpLib.application import layouts


def registerSample(dimension: int, thumbnail: str) -> None:
    """Offers the pair in the Sample Data module."""
    from SampleData import SampleDataLogic

    SampleDataLogic.registerCustomSampleDataSource(
        category="CascadeWarp",
        sampleName=_("Radiograph phantoms") if dimension == 2 else _("Lung CT phantoms"),
        uris=[],
        fileNames=[],
        customDownloader=lambda _source: loadExample(dimension),
        thumbnailFileName=thumbnail,
    )


def loadExample(dimension: int) -> list[slicer.vtkMRMLScalarVolumeNode]:
    """Adds and shows a chest phantom and its follow-up, and returns them as the fixed and the moving image."""
    import SimpleITK as sitk
    import sitkUtils

    from cascadewarp.examples import phantom_pair

    names = (_("current film"), _("prior film")) if dimension == 2 else (_("current CT"), _("prior CT"))
    with slicer.util.WaitCursor():
        pair = [
            sitkUtils.PushVolumeToSlicer(sitk.JoinSeries(image) if dimension == 2 else image, name=name)
            for image, name in zip(phantom_pair(dimension), names)
        ]
    slicer.util.setSliceViewerLayers(background=pair[0], foreground=None)
    layouts.showImage(pair[0])
    return pair
