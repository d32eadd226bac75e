"""The modules in the real 3D Slicer, which is found through SLICER_EXECUTABLE or the PATH."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SLICER = os.environ.get("SLICER_EXECUTABLE") or shutil.which("Slicer")


@pytest.mark.skipif(not SLICER, reason="set SLICER_EXECUTABLE to run the tests in 3D Slicer")
def test_the_self_tests_pass_in_slicer():
    command = [SLICER, "--no-splash", "--testing", "--python-script", Path(__file__).with_name("inside_slicer.py")]
    command += ["--additional-module-paths", ROOT / "CABNRegistration", ROOT / "PCNetRegistration"]
    if sys.platform == "linux" and not os.environ.get("DISPLAY") and shutil.which("xvfb-run"):
        command = ["xvfb-run", "--auto-servernum", *command]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=900, check=False)
    output = run.stdout.decode(errors="replace")
    assert run.returncode == 0, output
    assert "All checks passed" in output, output
    assert "Traceback" not in output, output  # Qt and VTK print an exception in a callback, and go on
