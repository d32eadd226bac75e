"""What each release stored for its users, made by write.py. It must open whole with today's code."""

import shutil
from pathlib import Path

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


def unpack(archive: Path, folder: Path) -> Path:
    shutil.unpack_archive(archive, folder, filter="data")
    return folder
