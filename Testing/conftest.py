"""The scene tests need slicer-core, which has no build for the default Python; `make test` gives them their own."""

from importlib.util import find_spec

collect_ignore = [] if find_spec("slicer_core") else ["scene"]


def pytest_report_header():
    return ["Testing/scene is left out here; `make test-scene` runs it on Python 3.12."] if collect_ignore else []
