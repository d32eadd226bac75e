"""The archive for "Install from file"."""

import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_archive_has_what_slicer_looks_for(tmp_path):
    subprocess.run([sys.executable, ROOT / "Resources/Packaging/archive.py", "--output", tmp_path], check=True)
    with zipfile.ZipFile(tmp_path / "CascadeWarp-Slicer-5.12.zip") as archive:
        (top,) = zipfile.Path(archive).iterdir()
        assert "depends PyTorch\n" in (top / "share/Slicer-5.12/CascadeWarp.s4ext").read_text()
        for name in (
            "CABNRegistration.py",
            "Resources/Icons/PCNetRegistration.png",
            "CascadeWarpLib/Resources/UI/Panel.ui",
            "cascadewarp/weights/chest-xray.npz",
        ):
            assert (top / "lib/Slicer-5.12/qt-scripted-modules" / name).exists()
