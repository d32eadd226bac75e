"""Slicer's translation function, for the files that also run without the application."""

__all__ = ["tr"]

try:
    from slicer.i18n import tr
except ImportError:

    def tr(text: str) -> str:
        return text
