"""A path may end in ``#2``, which chooses the second of the volumes in a study folder or a file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from cascadewarp.errors import InputError

MAX_FILES = 100_000
_PAIRED_FILE = re.compile(r"(.*)\.(hdr|img|par|rec|head|brik)(\.gz)?", re.IGNORECASE)


def split_choice(path: Path) -> tuple[Path, int | None]:
    """The file or folder, and the chosen number. A name that exists with its ``#2`` is taken as it is."""
    match = re.fullmatch(r"(.+)#(\d+)", str(path), re.DOTALL)
    path, number = (Path(match[1]), int(match[2])) if match and not path.exists() else (path, None)
    return path.parent if path.name.upper() == "DICOMDIR" and path.is_file() else path, number


def stored_path(path: Path) -> Path:
    return split_choice(path)[0]


def stored_files(path: Path) -> list[Path]:
    """Every file that may be read for `path`: all under a folder, or a file with its header or voxel file."""
    path = stored_path(path)
    if path.is_dir():
        return files_under(path)
    if not path.exists():
        return []
    if pair := _PAIRED_FILE.fullmatch(path.name):
        files = sorted(path.parent.iterdir())
        return [file for file in files if (other := _PAIRED_FILE.fullmatch(file.name)) and other[1] == pair[1]]
    return [path]


def files_under(folder: Path) -> list[Path]:
    """The files in `folder` and its subfolders, linked ones too, sorted, without hidden ones."""
    files = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        way = [each.resolve() for each in (Path(parent), *Path(parent).parents) if each.is_relative_to(folder)]
        folders[:] = [name for name in folders if not name.startswith(".") and not _leads_back(Path(parent, name), way)]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
        if len(files) > MAX_FILES:
            raise InputError(f"{folder} holds over {MAX_FILES} files; name the folder of one study.")
    return sorted(file for file in files if file.is_file())


def chosen[Item](items: Sequence[Item], number: int, name: str) -> Item:
    if not 1 <= number <= len(items):
        raise InputError(f"{name} names no volume; the number after # runs from 1 to {len(items)}.")
    return items[number - 1]


def _leads_back(folder: Path, way: list[Path]) -> bool:
    """Whether it is a link to one of the folders on the `way` to it, or to one above them."""
    return folder.is_symlink() and any(each.is_relative_to(folder.resolve()) for each in way)


def _raise(error: OSError) -> None:
    raise error
