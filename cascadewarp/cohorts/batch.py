"""Registering pairs of files: one, or every row of a table."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import SimpleITK as sitk
import torch
from torch import distributed

from cascadewarp.errors import InputError
from cascadewarp.files.folders import (
    check_folder,
    check_result_folder,
    complete_report,
    discard_outdated,
    new_file,
    set_aside,
)
from cascadewarp.files.tables import read_file_table, table_text
from cascadewarp.images.reading import read_image
from cascadewarp.options import Options
from cascadewarp.pipeline import register
from cascadewarp.quality.report import provenance
from cascadewarp.result import Result
from cascadewarp.stages import Progress

_SCORING = ("fixed_labels", "moving_labels", "fixed_landmarks", "moving_landmarks")
_FILE_COLUMNS = ("fixed", "moving", "fixed_mask", "moving_mask", *_SCORING)
SUMMARY_COLUMNS = (
    *("row", "fixed", "moving", "verdict", "task", "seconds", "dice", "landmark_error", "hd95"),
    *("dice_before", "landmark_error_before", "hd95_before", "distance_unit", "ncc", "ncc_before"),
    *("folding_percent", "sd_log_jacobian", "volume_ratio", "message"),
)
Files = dict[str, Path]
Line = dict[str, Any]


def register_files(files: Files, options: Options, both_ways: bool = False, progress: Progress | None = None) -> Result:
    """Registers and scores one pair. `files` has the column names of a pairs table as its keys."""
    if "fixed" not in files or "moving" not in files:
        raise InputError("The row lacks a fixed or a moving image; name both.")
    for name in _SCORING:  # before the wait, not after it
        if name in files and not files[name].exists():
            raise InputError(f"The {name.replace('_', ' ')} {files[name]} do not exist; check the path.")

    def run(fixed: str, moving: str) -> Result:
        masks: dict[str, Any] = {"fixed_mask": files.get(f"{fixed}_mask"), "moving_mask": files.get(f"{moving}_mask")}
        exchanged = {f"invert-{fixed}": "invert-fixed", f"invert-{moving}": "invert-moving"}
        settings = asdict(options)
        settings["polarity"] = exchanged.get(options.polarity, options.polarity)
        return register(files[fixed], files[moving], progress=progress, **masks, **settings)

    result = run("fixed", "moving")
    if both_ways or files.keys() & _SCORING:
        scoring: dict[str, Any] = {name: files.get(name) for name in _SCORING}
        result = result.scored(**scoring, reverse=run("moving", "fixed") if both_ways else None)
    names = {name: files[name].resolve().name for name in _FILE_COLUMNS if name in files}
    return replace(result, report=result.report | provenance(result.report, options.weights) | {"inputs": names})


def register_batch(
    pairs: str | os.PathLike[str] | Iterable[Mapping[str, str | os.PathLike[str]]],
    folder: str | os.PathLike[str],
    *,
    both_ways: bool = False,
    progress: Progress | None = None,
    on_row: Callable[[Line], None] = lambda line: None,
    **options: Any,
) -> list[Line]:
    """Registers row n of `pairs` into ``folder/000n``, and returns the lines of ``folder/summary.csv``.

    `pairs` is a table, or its rows. `options` are those of `register`. A bad row does not stop the others. A row
    whose saved result came from the same files, options, weights and engine is not done again. Under ``torchrun``,
    each process takes a share of the rows. `on_row` is called with each line that this process finishes.
    """
    table = [Path(pairs)] if isinstance(pairs, str | os.PathLike) else []
    given: Any = read_file_table(table[0]) if table else pairs
    given = list(given)
    for name in {name for row in given for name in row} - set(_FILE_COLUMNS):  # other columns are the user's own
        if meant := get_close_matches(name, _FILE_COLUMNS, 1, 0.9):
            raise InputError(f"The column {name} would be ignored; call it {meant[0]}, or something unlike that.")
    rows = [{name: Path(row[name]) for name in _FILE_COLUMNS if row.get(name)} for row in given]
    options["weights"] = Path(options["weights"]) if options.get("weights") else None
    settings = Options(**options)
    folder, inputs = Path(folder), {*table, *(path for row in rows for path in row.values())}
    summary = folder / "summary.csv"
    check_folder(folder)
    if summary.exists() and not summary.read_bytes().startswith(",".join(SUMMARY_COLUMNS[:6]).encode()):
        raise InputError(f"{summary} is not a CascadeWarp summary; pick another output folder.")
    recipe = _recipe(settings, both_ways)
    lines: list[Line] = [
        {"row": number, "fixed": str(row.get("fixed", "")), "moving": str(row.get("moving", "")), "verdict": "pending"}
        for number, row in enumerate(rows, 1)
    ]

    def write_summary() -> None:
        if rank == 0:
            with new_file(summary, True, table) as path:
                path.write_bytes(table_text(lines, SUMMARY_COLUMNS).encode())

    def advance(fraction: float, stage: str) -> None:
        if progress:
            progress((done + fraction) / len(share), f"Row {line['row']} of {len(rows)}: {stage}")

    with _processes() as (rank, count):
        write_summary()
        for surplus in folder.glob("[0-9][0-9][0-9][0-9]*") if rank == 0 else ():
            if surplus.name.isdecimal() and int(surplus.name) > len(rows):
                with suppress(InputError):
                    set_aside(surplus, inputs)
        share = [(line, row, folder / f"{line['row']:04d}") for line, row in zip(lines, rows)][rank::count]
        for line, row, row_folder in share:  # first, so that an interruption leaves no stale result in place
            line |= _resume(row, row_folder, inputs, recipe)
        write_summary()
        for done, (line, row, row_folder) in enumerate(share):  # noqa: B007, `advance` reads it
            if line["verdict"] == "pending":
                line |= _run_row(row, row_folder, inputs, settings, both_ways, recipe, advance)
                write_summary()
            on_row(line)
        if count > 1:
            shares = _gathered(lines, count)
            lines = [shares[index % count][index] for index in range(len(lines))]
            write_summary()
            distributed.barrier()  # torchrun ends every process as soon as one exits with an error
    return lines


def _resume(row: Files, folder: Path, inputs: set[Path], recipe: str) -> Line:
    """The line of a saved result that is still current. Any other result is set aside."""
    with suppress(InputError, OSError):  # the row meets these again when it runs, and reports them
        if (saved := complete_report(folder)) and saved.get("fingerprint") == _fingerprint(row, recipe):
            return _summarize(saved) | {"resumed": True}
    with suppress(InputError, OSError):
        set_aside(folder, inputs)
    return {}


def _run_row(
    row: Files, folder: Path, inputs: set[Path], options: Options, both_ways: bool, recipe: str, progress: Progress
) -> Line:
    try:
        check_result_folder(folder, inputs)
        fingerprint = _fingerprint(row, recipe)
        result = register_files(row, options, both_ways, lambda fraction, stage: progress(0.9 * fraction, stage))
        result.report["fingerprint"] = fingerprint
        result.save(folder)
        discard_outdated(folder, inputs)
        return _summarize(result.record)
    except Exception as error:  # whatever one pair raises, the others are still wanted
        message = " ".join(str(error).split()) or type(error).__name__
        return {"verdict": "refused" if isinstance(error, InputError) else "error", "message": message}


def _summarize(record: dict[str, Any]) -> Line:
    metrics, labels, landmarks = record["metrics"], record.get("labels", {}), record.get("landmarks", {})
    line = {name: record[name] for name in ("verdict", "task", "seconds", "distance_unit")}
    for stage, suffix in (("after", ""), ("before", "_before")):
        line |= {f"{name}{suffix}": labels.get(f"{name}_{stage}") for name in ("dice", "hd95")}
        line |= {f"landmark_error{suffix}": landmarks.get(stage, {}).get("mean"), f"ncc{suffix}": metrics[stage]["ncc"]}
    return line | {
        "folding_percent": metrics["jacobian"]["folding_percent"],
        "sd_log_jacobian": metrics["jacobian"]["sd_log"],
        "volume_ratio": record["volume_change"][-1]["ratio"] if record.get("volume_change") else None,
        "message": " ".join(record["warnings"]),
    }


def _recipe(options: Options, both_ways: bool) -> str:
    """All that decides a result apart from a row's files: the options, the weights and the engine itself."""
    engine = sorted(path for kind in ("py", "npz") for path in Path(__file__).parents[1].rglob(f"*.{kind}"))
    if options.weights and not options.weights.is_file():
        raise InputError(f"The weights file {options.weights} does not exist; check its path.")
    weights = _content(options.weights) if options.weights else ""
    return _digest([repr((replace(options, weights=None), both_ways)), weights, *map(_content, engine)])


def _fingerprint(row: Files, recipe: str) -> str:
    return _digest([recipe, *(f"{name} {path.name} {_content(path)}" for name, path in row.items())])


def _content(path: Path) -> str:
    """A checksum, because a copy or a restored backup can bring other content under the same size and date."""
    if path.is_dir():
        return _digest(_content(file) for file in sorted(path.iterdir()) if file.is_file())
    if not path.exists():
        return "absent"
    if path.name.lower().endswith((".mhd", ".nhdr", ".hdr", ".img", ".img.gz")):  # header and pixels lie apart
        image = read_image(path, "image")
        return _digest([sitk.Hash(image), repr((image.GetOrigin(), image.GetSpacing(), image.GetDirection()))])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()


def _gathered(lines: list[Line], count: int) -> list[list[Line]]:
    """Every process's `lines`. ``all_gather_object`` needs the NumPy bridge, which torch 2.2 lacks beside NumPy 2."""
    text = json.dumps(lines).encode()
    longest = torch.tensor(len(text))
    distributed.all_reduce(longest, distributed.ReduceOp.MAX)
    own = torch.frombuffer(bytearray(text.ljust(int(longest))), dtype=torch.uint8)
    shares = [torch.empty_like(own) for _ in range(count)]
    distributed.all_gather(shares, own)
    return [json.loads(bytes(share.tolist())) for share in shares]


@contextmanager
def _processes() -> Iterator[tuple[int, int]]:
    """This process's rank, and how many ``torchrun`` started. Each takes one of its machine's GPUs."""
    if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield 0, 1
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed.init_process_group("gloo", timeout=timedelta(days=7))  # the first to finish waits for the last
    try:
        yield distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()
