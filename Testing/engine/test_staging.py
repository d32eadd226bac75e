"""A result is replaced whole, at whatever step the process is stopped."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import SimpleITK as sitk

from cascadewarp.files.folders import new_file, replacing_results, saved_report
from cascadewarp.files.paths import itk_path

OLD = {"transform.h5": "old", "volumes.csv": "old", "report.json": '{"cascadewarp": "old"}', "notes.txt": "mine"}
NEW = {"transform.h5": "new", "warped.nrrd": "new", "report.json": '{"cascadewarp": "new"}', "notes.txt": "mine"}
STEPS = range(7)  # three files out, the commit, and three files in

KILLED = """
import json, os, sys
from pathlib import Path
from cascadewarp.files.folders import replacing_results
steps, move = iter(range(100)), Path.replace
Path.replace = lambda *paths: os._exit(9) if next(steps) == int(sys.argv[2]) else move(*paths)
with replacing_results(Path(sys.argv[1]), []) as staging:
    for name, text in json.loads(sys.argv[3]).items():
        if name != "notes.txt":
            (staging / name).write_text(text)
"""


@pytest.fixture
def folder(tmp_path):
    for name, text in OLD.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def content(folder):
    return {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}


def save(folder):
    with replacing_results(folder, []) as staging:
        for name in NEW.keys() - {"notes.txt"}:
            (staging / name).write_text(NEW[name])


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("error", [KeyboardInterrupt, PermissionError])
def test_ctrl_c_or_an_open_file_leaves_one_whole_result(folder, monkeypatch, step, error):
    steps, move = iter(range(100)), Path.replace

    def stopped(*paths):
        if next(steps) == step:
            raise error
        return move(*paths)

    monkeypatch.setattr(Path, "replace", stopped)
    with pytest.raises(error):
        save(folder)
    assert content(folder) == (OLD if step <= 3 else NEW)


@pytest.mark.parametrize("step", STEPS)
def test_after_a_kill_no_report_vouches_for_a_mixture_and_the_next_reader_mends_it(folder, step):
    command = [sys.executable, "-c", KILLED, folder, str(step), json.dumps(NEW)]
    assert subprocess.run(command, cwd=Path(__file__).parents[2], check=False).returncode == 9
    assert (folder / "report.json").exists() == (step == 0)
    assert saved_report(folder)
    assert content(folder) == (OLD if step <= 3 else NEW)


def test_abandoned_files_are_removed_and_those_of_a_live_run_are_not(tmp_path):
    (tmp_path / ".writing-0123abcd").mkdir()
    (tmp_path / ".writing-0123abcd/cut.nrrd").touch()
    with new_file(tmp_path / "a") as first, new_file(tmp_path / "b") as second:
        first.write_text("a")
        second.write_text("b")
    assert content(tmp_path) == {"a": "a", "b": "b"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_itk_writes_and_reads_under_a_name_that_is_not_utf_8(tmp_path):
    path = tmp_path / os.fsdecode(b"M\xfcller") / "scan.mhd"
    with new_file(path) as staged:
        sitk.WriteImage(sitk.Image(3, 4, sitk.sitkUInt8), staged)
    assert sitk.ReadImage(itk_path(path)).GetSize() == (3, 4)
    sitk.WriteImage(sitk.Image(5, 6, sitk.sitkUInt8), tmp_path / "scan.nii.gz")
    renamed = (tmp_path / "scan.nii.gz").rename(tmp_path / os.fsdecode(b"\xe9.nii.gz"))
    assert sitk.ReadImage(itk_path(renamed)).GetSize() == (5, 6)
