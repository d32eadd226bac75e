"""A lesion over several scans, and a contour over the phases of a breath."""

import numpy as np
import pytest
import slicer
from known import REPORT, addKnownResult
from scenes import addImage, addSequence, addVolume, matrix, putUnder, saveAndReload, voxels
from test_analysis import positions, rows

from cascadewarp import InputError
from cascadewarp.examples import phantom_pair
from CascadeWarpLib.jobs.breathing import Breathing
from CascadeWarpLib.jobs.followup import FollowUp
from CascadeWarpLib.jobs.phases import latestMoves, startPhases
from CascadeWarpLib.scene import images, labels, lesions, outlines
from CascadeWarpLib.scene.placement import Placed
from CascadeWarpLib.scene.points import transformPoints

CENTER = np.array([30.0, 32, 28])


def ball(center, diameterMm):
    """The share of each voxel that it fills, on a grid of millimeters."""
    distance = np.linalg.norm(np.indices((60, 60, 60)).T - center, axis=-1)
    return np.clip(diameterMm / 2 - distance + 0.5, 0, 1)


def addScans(scene):
    """The current scan and two priors, in which a nodule has grown from 8 over 10 to 14 mm."""
    noise = np.random.default_rng(0).normal(-850, 15, (60, 60, 60))
    noise[:, :, :6] = 40
    fixed = addVolume(scene, (noise + 880 * ball(CENTER, 14)).astype(np.int16), np.eye(4), "current")
    for name, days, diameterMm in (("oldest", 400, 8), ("prior", 100, 10)):
        moving = addVolume(scene, noise.astype(np.int16), matrix(shift=(days, 0, 0)), name)
        report = REPORT | {"earlier": "moving", "days_apart": days}
        there = addKnownResult(fixed, moving, True, report).transform.GetTransformFromParent().TransformPoint(CENTER)
        voxels(moving)[:] += (880 * ball(np.subtract(there, (days, 0, 0)), diameterMm)).astype(np.int16)
        addKnownResult(fixed, moving, True, report)
    return fixed


def volumesMl(lesion):
    return [row["volume_ml"] for row in lesion.stored["rows"]]


def test_a_lesion_clicked_on_a_warped_prior_is_followed_corrected_and_saved(scene, worker, tmp_path):
    followUp = FollowUp(worker, addScans(scene))
    lesion = followUp.atPoint(followUp.results[0].warped, CENTER).wait()
    expected = np.pi / 6 * np.array([8, 10, 14]) ** 3 / 1000
    assert volumesMl(lesion) == pytest.approx(expected, rel=0.15)
    assert [row["days"] for row in lesion.stored["rows"]] == [0, 300, 400]
    for number, volumeMl in enumerate(expected):
        mask = labels.readMask(lesion.segmentation(number), images.worldGrid(lesion.scan(number)))
        assert voxels(lesion.scan(number))[mask > 0].mean() > -200
        assert mask.sum() / 1000 == pytest.approx(volumeMl, rel=0.2)

    scene = saveAndReload(scene, tmp_path)
    (lesion,) = lesions.allLesions(scene)
    assert not any(map(lesion.isEdited, range(3)))
    drawn = (ball(CENTER, 18) > 0.5).view(np.uint8)
    outlines.put(lesion.segmentation(2), outlines.Outline(drawn, images.worldGrid(lesion.fixed), "mine", id="lesion"))
    followUp = FollowUp(worker, lesion.fixed)
    for _again in range(2):
        followUp.update(lesion).wait()
        assert volumesMl(lesion)[2] == pytest.approx(drawn.sum() / 1000)
    plotted = lesion.chart.GetNthPlotSeriesNode(0).GetTableNode()
    assert slicer.util.arrayFromTableColumn(plotted, "Volume (mL)").tolist() == volumesMl(lesion)
    assert "Lesion 1" in followUp.savePage(tmp_path / "lesions.html").wait().read_text(encoding="utf-8")
    lesions.remove(lesion)
    assert [node.GetName() for node in scene.GetNodes() if "Lesion 1" in (node.GetName() or "")] == []


def test_an_outline_is_followed_and_another_image_is_refused(scene, worker):
    fixed = addScans(scene)
    fixed.CreateDefaultDisplayNodes()
    display = fixed.GetDisplayNode()
    node = scene.AddNode(outlines.newSegmentation(images.worldGrid(fixed)))
    outlines.put(
        node, outlines.Outline((ball(CENTER, 14) > 0.5).view(np.uint8), images.worldGrid(fixed), "Nodule", id="a")
    )
    lesion = FollowUp(worker, fixed).fromSegment(fixed, node, "a").wait()
    assert lesion.sentence.startswith("Nodule grew")
    assert (display.GetWindowLevelMin(), display.GetWindowLevelMax()) == (-1200, 300)  # the lung's
    with pytest.raises(InputError, match="Point at the lesion on 'current'"):
        FollowUp(worker, fixed).atPoint(addVolume(scene, voxels(fixed)), CENTER)


def test_a_contour_follows_the_breath_and_the_lungs_expand(scene, worker):
    proxy = addImage(scene, phantom_pair(3)[1][::2, ::2, ::2], "breath")
    x, y, z = proxy.GetSpacing()
    browser, showPhase = addSequence(proxy, {"0": 1, "50": 1.08}, lambda stretch: proxy.SetSpacing(x, y, z * stretch))
    showPhase(0)
    putUnder(proxy, matrix(shift=(0, 100, 0)))
    result = startPhases(worker, proxy, proxy, affine_only=True, patients="different", task="general").wait()
    reference = Placed.onScreen(result.reference)
    center = (reference.grid.ijkToWorld @ [18, 20, 35, 1])[:3]
    moved = transformPoints(result.transforms.GetDataNodeAtValue("50").GetTransformFromParent(), [center])[0]
    assert np.add(moved, (0, 100, 0)) == pytest.approx(center * (1, 1, 1.08), abs=2)

    node, drawn = scene.AddNode(outlines.newSegmentation(reference.grid)), np.zeros(voxels(proxy).shape, np.uint8)
    drawn[34:37, 19:22, 17:20] = 1
    outlines.put(node, outlines.Outline(drawn, reference.grid, "Tumor", id="a"))
    breathing = Breathing(worker, latestMoves(proxy))
    track = breathing.track(node, "a").wait()
    assert positions(track.path) == pytest.approx(np.array([center, np.add(moved, (0, 100, 0))]), abs=0.1)
    assert float(rows(track.table)["50"][0]) == pytest.approx(0.08 * center[2], abs=2)
    assert float(rows(track.table)["50"][1]) == pytest.approx(1.08 * float(rows(track.table)["0"][1]), rel=0.04)
    assert labels.readMask(track.union, reference.grid).sum() == pytest.approx(54, abs=10)
    showPhase(1)
    shown = labels.readMask(browser.GetProxyNode(track.contours), reference.grid)
    assert np.argwhere(shown)[:, 0].mean() == pytest.approx(35 * 1.08, abs=0.6)
    assert np.nanmedian(voxels(breathing.ventilation().wait())) == pytest.approx(0.08, abs=0.02)
