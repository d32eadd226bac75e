"""The command as a real process, stopped or starved while it writes."""

import signal
import subprocess
import sys

import pytest
import SimpleITK as sitk

from cascadewarp import InputError
from cascadewarp.files.folders import new_file

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")


def command(prelude, *words):
    code = f"{prelude}\nfrom cascadewarp.cli.app import main\nmain()"
    return subprocess.run([sys.executable, "-c", code, *map(str, words)], capture_output=True, text=True, timeout=120)


def files_under(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_while_writing_leaves_the_earlier_result_and_nothing_else(film_files, film_result, tmp_path, name):
    film_result.save(tmp_path / "out")
    before = files_under(tmp_path)
    prelude = (
        "import signal, SimpleITK\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job inherits it as ignored
        f"SimpleITK.WriteImage = lambda *_: signal.raise_signal({getattr(signal, name):d})"
    )
    stopped = command(prelude, "register", *film_files, "--quality", "fast", "-o", tmp_path / "out")
    assert (stopped.returncode, stopped.stderr.splitlines()[-1:]) == (1, ["Interrupted."])
    assert files_under(tmp_path) == before


@posix_only
def test_a_file_cut_short_for_lack_of_room_is_not_passed_off_as_written(film_files, film_result, tmp_path):
    film_result.save(tmp_path / "out")
    (tmp_path / "carried.nii").write_text("earlier")
    before = files_under(tmp_path)
    prelude = (
        "import resource, sys\n"
        "sys.dont_write_bytecode = True\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    )
    starved = command(prelude, "apply", tmp_path / "out", film_files[1], "-o", tmp_path / "carried.nii", "--overwrite")
    assert (starved.returncode, "free some space" in starved.stderr) == (1, True)
    assert files_under(tmp_path) == before


def test_the_command_uses_no_network_and_its_threads_spin_only_briefly(film_files, tmp_path):
    prelude = """
import os, sys
os.environ.pop("GOMP_SPINCOUNT", None)
def watch(event, arguments):
    if event.startswith("socket.") or event == "import" and arguments[0] == "torch._C":
        print(event, os.environ.get("GOMP_SPINCOUNT"))
sys.addaudithook(watch)"""
    *events, verdict = command(prelude, "register", *film_files, "-o", tmp_path / "out").stdout.splitlines()
    assert (set(events), verdict[:3]) == ({"import 10000"}, "ok:")


def test_a_folder_name_beyond_the_code_page_does_not_fail_the_command(film_files, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    finished = command("", "register", *film_files, "--quality", "fast", "-o", tmp_path / "結果")
    assert (finished.returncode, finished.stdout[:3]) == (0, "ok:")


def test_a_headers_data_file_overwrites_no_stranger(tmp_path):
    (tmp_path / "scan.raw").write_text("mine")
    with pytest.raises(InputError, match=r"scan\.raw exists"), new_file(tmp_path / "scan.mhd") as path:
        sitk.WriteImage(sitk.Image(4, 4, sitk.sitkUInt8), path)
    assert files_under(tmp_path) == {tmp_path / "scan.raw": b"mine"}
