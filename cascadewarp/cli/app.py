"""The commands and their options."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from cascadewarp.cli.console import FAILED, REFUSED, one_sentence_errors, progress_bar, warn
from cascadewarp.folders import check_result_folder
from cascadewarp.options import DeviceName, Options, Polarity, Quality, TaskName

if TYPE_CHECKING:
    from cascadewarp.result import Result

app = Typer(
    help="Register chest radiographs, and CT and MR volumes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Output = Annotated[Path, Option("--output", "-o", help="Folder for the results.")]
TaskOption = Annotated[TaskName, Option(help="auto picks one from the images.")]
QualityOption = Annotated[Quality, Option(help="fast: networks only; standard and best refine each pair.")]
DeviceOption = Annotated[DeviceName, Option(help="auto takes the first of cuda, mps and cpu that works.")]
AffineOnly = Annotated[bool, Option("--affine-only", help="Leave out the deformation.")]
Smoothness = Annotated[float, Option(help="From 0 (flexible) to 1 (stiff).")]
PolarityOption = Annotated[Polarity, Option(help="Which radiographs are negatives; auto judges by the pixels.")]
WeightsOption = Annotated[Path | None, Option(help="A weights.npz made by `cascadewarp train`.")]
Mask = Annotated[Path | None, Option(help="Only where this image is not 0 does its image steer.")]


@app.command()
@one_sentence_errors()
def register(
    fixed: Annotated[Path, Argument(help="The reference image: a file or a DICOM folder.")],
    moving: Annotated[Path, Argument(help="The image to warp onto it.")],
    output: Output,
    task: TaskOption = "auto",
    quality: QualityOption = "standard",
    device: DeviceOption = "auto",
    affine_only: AffineOnly = False,
    smoothness: Smoothness = 0.5,
    polarity: PolarityOption = "auto",
    fixed_mask: Mask = None,
    moving_mask: Mask = None,
    weights: WeightsOption = None,
) -> None:
    """Register one pair of images."""
    options = Options(task, quality, device, affine_only, smoothness, polarity, weights)
    check_result_folder(output, filter(None, (fixed, moving, fixed_mask, moving_mask)))
    with progress_bar() as progress:
        from cascadewarp import pipeline

        result = pipeline.register(
            fixed, moving, fixed_mask=fixed_mask, moving_mask=moving_mask, progress=progress, **asdict(options)
        )
        progress(1, "Writing")
        result.save(output)
    _conclude(result, output)


@app.command()
@one_sentence_errors()
def batch(
    pairs: Annotated[Path, Argument(help="A table with the columns fixed and moving.")],
    output: Output,
    task: TaskOption = "auto",
    quality: QualityOption = "standard",
    device: DeviceOption = "auto",
    affine_only: AffineOnly = False,
    smoothness: Smoothness = 0.5,
    polarity: PolarityOption = "auto",
    weights: WeightsOption = None,
) -> None:
    """Register every pair in a table."""
    from cascadewarp.tables import read_file_table

    options = Options(task, quality, device, affine_only, smoothness, polarity, weights)
    rows, verdicts = read_file_table(pairs), []
    with progress_bar() as progress:
        from cascadewarp.batch import register_rows

        for line in register_rows(rows, output, options):
            verdicts.append(str(line["verdict"]))
            progress(len(verdicts) / len(rows), f"{len(verdicts)} of {len(rows)} pairs")
            if line["verdict"] != "ok":
                warn(f"Row {line['row']}, {line['verdict']}: {line['message']}")
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in dict.fromkeys(verdicts))
    print(f"{counts}. Summary: {output / 'summary.csv'}")
    sys.exit(FAILED if {"failed", "error"} & set(verdicts) else REFUSED if "refused" in verdicts else 0)


@app.command()
@one_sentence_errors()
def train(
    pairs: Annotated[Path, Argument(help="A table of training pairs or single images.")],
    config: Annotated[Path, Option(help="A TOML file that names the task, the network and the schedule.")],
    output: Annotated[Path, Option("--output", "-o", help="Folder of the run. Name it again to resume.")],
    validation: Annotated[Path | None, Option(help="A table to validate on, in place of the last rows.")] = None,
    device: DeviceOption = "auto",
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
        run.train(pairs, settings, output, validation, device, report)
    print(f"Weights: {output / 'weights.npz'}")


@app.command()
@one_sentence_errors()
def demo(
    output: Output = Path("demo"),
    example: Annotated[
        Literal["radiograph", "ct"], Option(help="A real film, or a generated chest CT.")
    ] = "radiograph",
    device: DeviceOption = "auto",
) -> None:
    """Register an example against a simulated follow-up that has a new nodule."""
    with progress_bar() as progress:
        from cascadewarp import examples, pipeline

        pair = examples.radiograph_pair() if example == "radiograph" else examples.phantom_pair(3)
        result = pipeline.register(*pair, device=device, progress=progress)
        result.save(output)
    print(f"The subtraction shows the new nodule as a bright spot. Picture: {(output / 'overview.png').resolve()}")
    _conclude(result, output)


def _conclude(result: "Result", output: Path) -> None:
    report = result.report
    for sentence in report["warnings"]:
        warn(sentence)
    print(
        f"{report['verdict']}: {report['task']} in {report['seconds']:.2f} s on {report['device']}. Report: {output / 'report.html'}"
    )
    sys.exit(FAILED if report["verdict"] == "failed" else 0)


def main() -> None:
    app(prog_name="cascadewarp")
