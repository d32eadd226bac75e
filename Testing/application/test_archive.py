"""The archive for "Install from file"."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from launching import assert_passes_in_slicer, needs_slicer

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    subprocess.run([sys.executable, ROOT / "Resources/Packaging/archive.py", "--output", folder], check=True)
    return folder / "CascadeWarp-Slicer-5.12.zip"


@needs_slicer
def test_the_archive_works_in_slicer(packed, tmp_path):
    shutil.unpack_archive(packed, tmp_path)
    assert_passes_in_slicer("installed.py", tmp_path.glob("*/lib/*/qt-scripted-modules"), tmp_path)


def test_the_archive_has_what_slicer_looks_for(packed):
    with zipfile.ZipFile(packed) as archive:
        (top,) = zipfile.Path(archive).iterdir()
        assert "depends PyTorch\n" in (top / "share/Slicer-5.12/CascadeWarp.s4ext").read_text()
        for name in (
            "CABNRegistration.py",
            "Resources/Icons/PCNetRegistration.png",
            "CascadeWarpLib/Resources/UI/Panel.ui",
            "cascadewarp/weights/chest-xray.npz",
        ):
            assert (top / "lib/Slicer-5.12/qt-scripted-modules" / name).exists()
