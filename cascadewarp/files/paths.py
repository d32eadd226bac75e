"""Paths as ITK can open them."""

import locale
import os
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp


def itk_path(path: Path) -> Path:
    """`path`, or another way to the same file or folder. SimpleITK hands a name to C's ``fopen`` as UTF-8."""
    if str(path).isascii():
        return path
    if sys.platform == "win32":
        locale.setlocale(locale.LC_CTYPE, ".UTF-8")  # or fopen takes those bytes for the ANSI code page
        return path
    if _is_utf_8(str(path)):
        return path
    path = path.absolute()
    if _is_utf_8(path.name):  # through its folder, where a header finds its data file
        return _link_to(path.parent) / path.name
    return _link_to(path)


def _is_utf_8(name: str) -> bool:
    return os.fsencode(name) == name.encode(errors="replace")


@cache
def _link_to(target: Path) -> Path:
    link = Path(mkdtemp(dir=_links().name)) / (target.name.encode("ascii", "replace").decode().replace("?", "_"))
    link.symlink_to(target)
    return link


@cache
def _links() -> TemporaryDirectory[str]:
    """Removed when the process ends."""
    return TemporaryDirectory(prefix="cascadewarp-")
