"""Putting files into a folder all together or not at all, whenever the process is interrupted or killed.

They are written in a hidden staging folder, and then take the place of the earlier ones in two steps, from each of
which any later run can get back to a whole state:

    new/                    written so far; discarded
    new/ and earlier/       the earlier files are being moved out; they go back
    new/ and replaced/      all earlier files are out; the new ones go in
"""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from uuid import uuid4

from cascadewarp.errors import InputError
from cascadewarp.files.paths import itk_path

_PREFIX = ".writing-"
_PREFIXES = _PREFIX, ".unfinished-"  # the second is version 0.1's
_LAST_TO_ARRIVE = "report.json"  # and the first to leave, because it vouches for the files beside it


@contextmanager
def locked(folder: Path) -> Iterator[bool]:
    """Refuses a folder that another run holds. Yields whether the file system has locks. A kill lifts the lock."""
    with ExitStack() as stack:
        held = True
        try:
            if sys.platform == "win32":
                stack.callback(os.close, os.open(folder / ".in-use", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY))
            else:
                import fcntl

                stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, FileExistsError) as error:
            raise InputError(f"Another run is writing to {folder}; wait for it, or pick another folder.") from error
        except OSError:
            held = False
        yield held


class Staging:
    """Files on their way into `folder`."""

    def __init__(self, root: Path) -> None:
        self._root, self.folder = root, root.parent
        self._new, self._earlier, self._replaced = root / "new", root / "earlier", root / "replaced"

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields the folder to write in.

        On a full disk, ITK's NIfTI and TIFF writers leave a cut file without complaint, and its others name no cause.
        """
        self._new.mkdir()
        try:
            yield itk_path(self._new)
        finally:
            try:
                with TemporaryFile(dir=self._root) as probe:
                    probe.write(os.urandom(65_536))
            except OSError as error:
                remedy = "free some space, or pick another"
                raise OSError(f"{self.folder} cannot be written ({error.strerror}); {remedy}.") from error

    def written(self) -> list[str]:
        return _names(self._new)

    def commit(self, obsolete: Sequence[str] = ()) -> None:
        """The files take the place of their namesakes, and of those named in `obsolete`."""
        names = sorted({*self.written(), *obsolete}, key=lambda name: name != _LAST_TO_ARRIVE)
        try:
            if len(names) == 1:
                _move(self._new, self.folder, names)
                return
            self._earlier.mkdir()
            _move(self.folder, self._earlier, [name for name in names if os.path.lexists(self.folder / name)])
        except PermissionError as error:  # as on Windows for a table that is open in Excel
            name = Path(error.filename or names[0]).name
            raise PermissionError(f"{self.folder / name} cannot be replaced; close it in other programs.") from error
        self._earlier.replace(self._replaced)
        self.settle()

    def settle(self) -> None:
        """Undoes or completes a commit that was stopped. It may itself be stopped and called again."""
        if self._earlier.exists():
            _move(self._earlier, self.folder, _names(self._earlier))
        elif self._replaced.exists():
            _move(self._new, self.folder, self.written())

    def remove(self) -> None:
        self.settle()
        shutil.rmtree(self._root, ignore_errors=True)


@contextmanager
def staging_in(folder: Path) -> Iterator[Staging]:
    recover(folder)
    root = folder / f"{_PREFIX}{uuid4().hex[:8]}"
    staging = Staging(root)
    try:
        root.mkdir(parents=True)
        with locked(root):
            try:
                yield staging
            finally:
                staging.settle()
        staging.remove()
    except BaseException:  # Ctrl-C too, even during the lines above
        staging.remove()
        raise


def recover(folder: Path) -> None:
    """Settles and removes what killed runs have left in `folder`."""
    for root in (path for prefix in _PREFIXES for path in folder.glob(prefix + "[0-9a-f]" * 8)):
        with suppress(InputError, OSError):  # its run is alive, or the folder is read-only
            with locked(root) as abandoned:
                if abandoned:
                    Staging(root).settle()
            if abandoned:
                Staging(root).remove()


def _names(folder: Path) -> list[str]:
    return sorted((path.name for path in folder.glob("*")), key=lambda name: name == _LAST_TO_ARRIVE)


def _move(source: Path, target: Path, names: Sequence[str]) -> None:
    for name in names:
        (source / name).replace(target / name)
