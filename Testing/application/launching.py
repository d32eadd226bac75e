"""Running a script in the real 3D Slicer, which is found through SLICER_EXECUTABLE or the PATH."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SLICER = os.environ.get("SLICER_EXECUTABLE") or shutil.which("Slicer")
needs_slicer = pytest.mark.skipif(not SLICER, reason="set SLICER_EXECUTABLE to run the tests in 3D Slicer")


def assert_passes_in_slicer(script, module_folders, scratch):
    """`script` lies beside this file. `scratch` is an empty folder, so that no checkout is found by accident."""
    command = [SLICER, "--no-splash", "--testing", "--python-script", Path(__file__).with_name(script)]
    command += ["--additional-module-paths", *module_folders]
    if sys.platform == "linux" and not os.environ.get("DISPLAY") and shutil.which("xvfb-run"):
        command = ["xvfb-run", "--auto-servernum", *command]
    environment = {"XDG_RUNTIME_DIR": str(scratch)} | os.environ  # without it Qt warns, and the log's icon is red
    run = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, timeout=900, check=False)
    output = (run.stdout + run.stderr).decode(errors="replace")
    assert run.returncode == 0, output
    assert "All checks passed" in output, output
    assert "Traceback" not in output, output  # Qt and VTK print an exception in a callback, and go on
