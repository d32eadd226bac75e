"""A scene that an earlier release saved."""

import numpy as np
import pytest
from scenes import mismatch, newScene, voxels

from CascadeWarpLib.jobs.analysis import Analysis
from CascadeWarpLib.jobs.registration import startRegistration
from CascadeWarpLib.scene.results import resultsOfPair
from Testing.stored import ARCHIVES, unpack


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
@pytest.mark.parametrize(("name", "task"), [("film", "chest-xray"), ("ct", "lung-ct")])
def test_a_saved_result_opens_whole_and_can_be_worked_with(worker, tmp_path, archive, name, task):
    scene = newScene()
    scene.SetURL(str(unpack(archive, tmp_path) / "scene/scene.mrml"))
    assert scene.Connect()
    fixed, moving, labels, carried = (
        scene.GetFirstNodeByName(f"{name} {role}") for role in ("fixed", "moving", "labels", "labels carried")
    )
    [result] = resultsOfPair(fixed, moving)
    assert (result.report["verdict"], result.report["task"]) == ("ok", task)
    for volume in (result.warped, result.jacobian, result.subtraction):
        assert voxels(volume).shape == voxels(fixed).shape
    assert result.volumes.GetNumberOfRows() > 0
    assert result.quality.GetNumberOfRows() > 0

    analysis, expected = Analysis(worker, result), voxels(carried).copy()
    assert np.sum(voxels(analysis.carry(labels).wait()) != expected) < 0.02 * expected.sum()
    assert analysis.volumeChange(labels, on="moving").wait().GetNumberOfRows() > 0
    assert analysis.invert().wait()
    assert task in analysis.saveReport(tmp_path / "page.html").wait().read_text("utf-8")

    moving.SetAndObserveTransformNodeID(result.transform.GetID())
    assert mismatch(moving, result.warped) < 0.003
    moving.SetAndObserveTransformNodeID(None)
    assert not startRegistration(worker, fixed, moving, quality="fast").wait().failed
