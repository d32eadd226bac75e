"""gzip by ISA-L, which compresses five times as fast as zlib. Slicer lacks it, and uses the standard library."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING or not find_spec("isal"):
    from gzip import GzipFile
    from zlib import crc32
    from zlib import error as StreamError
else:
    from isal.igzip import GzipFile
    from isal.isal_zlib import crc32
    from isal.isal_zlib import error as StreamError

__all__ = ["GzipFile", "StreamError", "crc32"]
