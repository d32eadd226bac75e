"""Packs the extension for "Install from file" in Slicer's Extensions Manager. Needs no compiler and no Slicer."""

import argparse
import json
import re
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def writeArchive(folder: Path, slicerVersion: str) -> Path:
    """The layout is that of the package that CMake makes on Windows and Linux."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"CascadeWarp-Slicer-{slicerVersion}.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{path.stem}/share/Slicer-{slicerVersion}/CascadeWarp.s4ext", _description())
        archive.write(ROOT / "LICENSE", f"{path.stem}/share/Slicer-{slicerVersion}/LICENSE")
        for source in ("CABNRegistration", "PCNetRegistration", "CascadeWarpLib", "cascadewarp"):
            base = ROOT if (ROOT / source / "__init__.py").exists() else ROOT / source
            for file in sorted((ROOT / source).rglob("*.*")):
                if file.suffix != ".pyc" and file.name != "CMakeLists.txt":
                    target = f"{path.stem}/lib/Slicer-{slicerVersion}/qt-scripted-modules"
                    archive.write(file, target / file.relative_to(base))
    return path


def _description() -> str:
    settings = re.findall(r'set\(EXTENSION_(\w+) "(.+)"\)', (ROOT / "CMakeLists.txt").read_text(encoding="utf-8"))
    entry = json.loads(Path(__file__).with_name("CascadeWarp.json").read_text(encoding="utf-8"))
    return "".join(f"{key.lower()} {value}\n" for key, value in [*settings, ("category", entry["category"])])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slicer", default="5.12", help="Slicer's major and minor version (default: %(default)s)")
    parser.add_argument("--output", default=ROOT / "dist", type=Path, help="the folder to write to (default: dist)")
    arguments = parser.parse_args()
    print(writeArchive(arguments.output, arguments.slicer))
