"""The modules in the real 3D Slicer."""

from pathlib import Path

from launching import assert_passes_in_slicer, needs_slicer

ROOT = Path(__file__).parents[2]


@needs_slicer
def test_the_self_tests_pass_in_slicer(tmp_path):
    assert_passes_in_slicer("inside_slicer.py", [ROOT / "CABNRegistration", ROOT / "PCNetRegistration"], tmp_path)
