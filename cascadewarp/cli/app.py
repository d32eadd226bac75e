"""The commands and their options."""

import gc
import io
import signal
import sys
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

import cascadewarp
from cascadewarp.cli import follow_up, saved
from cascadewarp.cli.choices import Output, with_options
from cascadewarp.cli.console import (
    FAILED,
    REFUSED,
    is_first_process,
    one_sentence_errors,
    progress_bar,
    quick_exit,
    warn,
)
from cascadewarp.files.choice import stored_path
from cascadewarp.files.folders import check_result_folder
from cascadewarp.options import Options

if TYPE_CHECKING:
    from cascadewarp.anatomy.study import Study

app = Typer(
    help="Register chest radiographs, and CT and MR volumes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Mask = Annotated[Path | None, Option(help="Only where this image is not 0 does its image steer.")]
Labels = Annotated[Path | None, Option(help="A label map or .seg.nrrd file that scores the result and never steers.")]
Landmarks = Annotated[Path | None, Option(help="A .csv, .fcsv or .mrk.json file that scores the result.")]
GuideLandmarks = Annotated[
    tuple[Path, Path] | None, Option(metavar="FIXED MOVING", help="Two files of matching points that steer.")
]
GuideLabels = Annotated[
    tuple[Path, Path] | None, Option(metavar="FIXED MOVING", help="Two label maps or .seg.nrrd files that steer.")
]
BothWays = Annotated[bool, Option("--both-ways", help="Also register the other way, and report the consistency.")]


@app.command()
@with_options()
@one_sentence_errors()
def register(
    fixed: Annotated[Path, Argument(help="The reference image: a file or a DICOM folder.")],
    moving: Annotated[Path, Argument(help="The image to warp onto it.")],
    output: Output,
    fixed_mask: Mask = None,
    moving_mask: Mask = None,
    fixed_labels: Labels = None,
    moving_labels: Labels = None,
    fixed_landmarks: Landmarks = None,
    moving_landmarks: Landmarks = None,
    guide_landmarks: GuideLandmarks = None,
    guide_labels: GuideLabels = None,
    both_ways: BothWays = False,
    **choices: Any,
) -> None:
    """Register one pair of images.

    A film is DICOM, PNG, JPEG, JPEG 2000, TIFF, BMP, GIF, WebP or a single slice, from 16 pixels a side to 150 million
    values. Color becomes gray.

    A volume is DICOM, NIfTI, Analyze, NRRD, MetaImage, MGH, PAR/REC, AFNI, MINC or ITK's HDF5, from 4 voxels a side to
    1500 million values, and from 2.5 mm to 2 cubic meters. A path that ends in #2 chooses the second of several.

    Masks and labels are images on any grid, with up to 1000 whole numbers, or .seg.nrrd, RTSTRUCT or DICOM SEG files.
    A picture file is stretched over its image. Labels of one image give the change in size, and of both also Dice.

    Points are .mrk.json or .fcsv files, or tables with the columns x,y[,z] or l,p,s in LPS millimeters, or r,a,s. They
    pair up by their order.
    """
    options = Options(**choices)
    named = {"fixed": fixed, "moving": moving, "fixed_mask": fixed_mask, "moving_mask": moving_mask}
    named |= {"fixed_labels": fixed_labels, "moving_labels": moving_labels}
    named |= {"fixed_landmarks": fixed_landmarks, "moving_landmarks": moving_landmarks}
    named |= dict(zip(("fixed_guide_landmarks", "moving_guide_landmarks"), guide_landmarks or ()))
    named |= dict(zip(("fixed_guide_labels", "moving_guide_labels"), guide_labels or ()))
    files = {name: path for name, path in named.items() if path}
    check_result_folder(output, map(stored_path, filter(None, [*files.values(), options.start_file, options.weights])))
    with progress_bar() as progress:
        progress(0, "Reading")
        studies = _read_while_engine_loads({"fixed image": fixed, "moving image": moving})
        from cascadewarp.cohorts.pair import Pair, register_pair

        result = register_pair(Pair(files), choices, both_ways, progress, lambda _, role: studies.pop(role))
        progress(1, "Writing")
        result.save(output)
    _conclude(result, output)


@app.command()
@with_options()
@one_sentence_errors()
def batch(
    pairs: Annotated[Path, Argument(help="A table with the columns fixed and moving.")],
    output: Output,
    both_ways: BothWays = False,
    **choices: Any,
) -> None:
    """Register every pair in a table. Run it again to resume.

    The table's optional columns are fixed_ or moving_ followed by labels, landmarks, mask, guide_labels or
    guide_landmarks. Others are ignored, unless they look like a misspelling. Paths are relative to the table.

    Row n goes to the folder 000n, and has a line in summary.csv: row, fixed, moving, task, seconds and situation;
    verdict (ok, check, failed, refused, error or pending) and message; the means dice, hd95, landmark_error and ncc,
    each with a twin that ends in _before; distance_unit (mm, or px for films); folding_percent, sd_log_jacobian,
    uncertainty_median and uncertainty_p90; and volume_ratio, moving over fixed for the sum of the segments. While
    Excel holds that file, summary-new.csv is written.

    A result is kept if its inputs, options, weights and engine are unchanged, and its folder follows its pair to a new
    row. Any other waits in 000n/outdated until its pair has a new one; those of removed rows stay there, after the
    last row. A folder that holds another batch is refused.

    Under torchrun, each process takes every nth row and one GPU. Several machines need a folder that they share.

    The exit status is 1 if any row failed or met an error, and otherwise 2 if any was refused.
    """
    with progress_bar() as progress:
        lines = cascadewarp.register_batch(
            pairs, output, both_ways=both_ways, progress=progress, on_row=_announce_row, **choices
        )
    _conclude_batch(lines, output)


@app.command()
@with_options(dimension=3)
@one_sentence_errors()
def phases(
    scan: Annotated[
        list[Path], Argument(help="A 4D file, .seq.nrrd or DICOM folder, or a file for each phase, in order.")
    ],
    output: Output,
    reference: Annotated[
        str, Option(metavar="NUMBER|FILE", help="The fixed image: a phase, counted from 1, or another volume.")
    ] = "1",
    **choices: Any,
) -> None:
    """Register every phase of a 4D scan to one of them. Run it again to resume.

    Phase n goes to the folder 000n, as in a batch, and the reference gets none. Files count in the order given. A 4D
    file is held in memory whole, and its phases count together toward the size limit.
    """
    with progress_bar() as progress:
        lines = cascadewarp.register_phases(
            scan[0] if len(scan) == 1 else scan,
            output,
            reference=int(reference) if reference.isdecimal() else reference,
            progress=progress,
            on_row=_announce_row,
            **choices,
        )
    _conclude_batch(lines, output)


for command in (*saved.COMMANDS, *follow_up.COMMANDS):
    app.command()(one_sentence_errors()(command))


@app.command()
@with_options("device")
@one_sentence_errors()
def train(
    pairs: Annotated[Path, Argument(help="A table of training pairs or single images.")],
    config: Annotated[Path, Option(help="A TOML file that names the task, the network and the schedule.")],
    output: Annotated[Path, Option("--output", "-o", help="Folder of the run. Name it again to resume.")],
    validation: Annotated[Path | None, Option(help="A table to validate on, in place of the last rows.")] = None,
    **choices: Any,
) -> None:
    """Train a network on your own images."""
    with progress_bar() as progress:
        from cascadewarp.training import run
        from cascadewarp.training.config import read_config

        settings = read_config(config)

        def report(step: int, figures: dict[str, float]) -> None:
            text = f"Step {step}: " + ", ".join(f"{name} {value:.4f}" for name, value in figures.items())
            progress(step / settings.steps, text)
            if settings.is_checkpoint(step):
                print(text, flush=True)

        progress(0, "Reading the images")
        run.train(pairs, settings, output, validation, choices["device"], report)
    if is_first_process():
        print(f"Weights: {output / 'weights.npz'}")


@app.command()
@with_options("device")
@one_sentence_errors()
def demo(
    output: Output = Path("demo"),
    example: Annotated[
        Literal["radiograph", "ct"], Option(help="A real film, or a generated chest CT.")
    ] = "radiograph",
    **choices: Any,
) -> None:
    """Register an example against a simulated follow-up that has a new nodule."""
    with progress_bar() as progress:
        from cascadewarp import examples, pipeline

        pair = examples.radiograph_pair() if example == "radiograph" else examples.phantom_pair(3)
        result = pipeline.register(*pair, progress=progress, **choices)
        result.save(output)
    print(f"The subtraction shows the new nodule as a bright spot. Picture: {(output / 'overview.png').resolve()}")
    _conclude(result, output)


@app.command()
@one_sentence_errors()
def doctor() -> None:
    """Say which device will be used and why, and check it on the examples."""
    with progress_bar() as progress:
        from cascadewarp.doctor import diagnose

        diagnosis = diagnose(progress)
    print(*diagnosis.lines, sep="\n")
    sys.exit(0 if diagnosis.ok else FAILED)


def _read_while_engine_loads(paths: dict[str, Path]) -> "dict[str, Study]":
    """The studies by their role. Each of the two jobs takes a second or more, and ITK leaves Python free meanwhile."""
    from cascadewarp.anatomy.study import Study

    # One reader, as HDF5 allows no more. Both threads swap the warning filters, so those are put back afterwards.
    with warnings.catch_warnings(), ThreadPoolExecutor(1) as reader:
        reading = reader.submit(lambda: {role: Study(path, role) for role, path in paths.items()})
        reader.submit(lambda: [study.digests for study in reading.result().values()])
        import_module("cascadewarp.cohorts.pair")
        return reading.result()


def _announce_row(line: dict[str, Any]) -> None:
    kept = " (kept from an earlier run)" if line.get("resumed") else ""
    situation = f"{line['situation']}. " if line.get("situation") else ""
    warn(f"Row {line['row']}, {line['verdict']}{kept}. {situation}{line['message']}".strip())


def _conclude_batch(lines: list[dict[str, Any]], output: Path) -> None:
    verdicts = Counter(line["verdict"] for line in lines)
    if is_first_process():
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        print(f"{counts}. Summary: {output / 'summary.csv'}", flush=True)
    if verdicts["failed"] or verdicts["error"]:
        sys.exit(FAILED)
    sys.exit(REFUSED if verdicts["refused"] else 0)


def _conclude(result: "cascadewarp.Result", output: Path) -> None:
    report = result.report
    for sentence in report["warnings"]:
        warn(sentence)
    print("{verdict}: {task} in {seconds:.2f} s on {device}. {situation}.".format_map(report), end=" ")
    print(f"Report: {output / 'report.html'}")
    sys.exit(FAILED if report["verdict"] == "failed" else 0)


def main() -> None:
    cascadewarp.tune_runtime()
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, its code page may lack the letters of a path
        sys.stdout.reconfigure(errors="backslashreplace")
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):  # like Ctrl-C, so that unfinished files are removed
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:  # not under nohup
            signal.signal(number, signal.default_int_handler)
    # Importing torch makes objects by the hundred thousand, which the collector would walk again and again.
    gc.set_threshold(100_000)
    with quick_exit():
        app(prog_name="cascadewarp")
