"""gzip by ISA-L, which is five times as fast as zlib. Slicer's Python lacks it, and uses the standard library's."""

try:
    from isal.igzip import GzipFile
    from isal.isal_zlib import crc32
    from isal.isal_zlib import error as StreamError
except ImportError:
    from gzip import GzipFile  # type: ignore[assignment]
    from zlib import crc32  # type: ignore[assignment]
    from zlib import error as StreamError  # type: ignore[assignment]

__all__ = ["GzipFile", "StreamError", "crc32"]
