"""Runs each method on each table, one child process at a time, and scores what they leave."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import SimpleITK as sitk
import torch
import typer
from typer import Argument, BadParameter, Option

from cascadewarp.files.tables import read_file_table
from cascadewarp.options import TaskName
from cascadewarp.pipeline import register
from Testing.benchmark.peers import PEERS, applies
from Testing.benchmark.scoring import score
from Testing.benchmark.summary import write_summary
from Testing.benchmark.timing import VARIANTS, read_pair

_TABLE: dict[str, Any] = {"exists": True, "dir_okay": False, "resolve_path": True}
_DEFAULT_METHODS = ",".join(name for name in (*VARIANTS, *PEERS) if name != "fireants" or torch.cuda.is_available())


def benchmark(
    output: Annotated[Path, Option("--output", "-o", help="Name it again to add or redo methods.", resolve_path=True)],
    tables: Annotated[list[Path] | None, Argument(help="Pairs tables.", **_TABLE)] = None,
    one_patient: Annotated[
        list[Path] | None, Option(help="A table for peers to fit rigidly, then deform.", **_TABLE)
    ] = None,
    rigid: Annotated[list[Path] | None, Option(help="A table for peers to fit rigidly alone.", **_TABLE)] = None,
    methods: Annotated[str, Option(help=f"With commas, of {', '.join([*VARIANTS, *PEERS])}.")] = _DEFAULT_METHODS,
    task: Annotated[TaskName, Option(help="With auto, peers are told that of a table's first pair.")] = "auto",
    threads: Annotated[int, Option(help="For every method.", min=1)] = len(os.sched_getaffinity(0)),
    first: Annotated[int | None, Option(help="Only this many rows of each table.", min=1)] = None,
) -> None:
    """Time and score CascadeWarp and its peers. Those that can use a GPU do, unless CUDA_VISIBLE_DEVICES is empty."""
    if unknown := set(methods.split(",")) - {*VARIANTS, *PEERS}:
        raise BadParameter(f"There is no method {unknown.pop()!r}.")
    peer_tasks = dict.fromkeys(one_patient or [], "one-patient") | dict.fromkeys(rigid or [], "rigid")
    if not (tables := [*(tables or []), *peer_tasks]):
        raise BadParameter("Name at least one table.")
    named = {"-".join([*table.parent.parts[1:][-2:], table.stem]): table for table in tables}
    if len(named) < len(tables):
        raise BadParameter("Two tables have the same name and parent folders; rename one.")
    output.mkdir(parents=True, exist_ok=True)
    incomplete = []
    for name, table in named.items():
        rows = read_file_table(table)[:first]
        fixed, moving = read_pair(rows[0])
        found_task = register(fixed, moving, task=task, quality="fast").report.task
        for method in methods.split(","):
            # CascadeWarp is told no more than a user would tell it, unless its weights must be named.
            own_task = found_task if method == "refinement-alone" else task
            table_task = peer_tasks.get(table, found_task) if method in PEERS else own_task
            if applies(method, table_task, fixed.GetDimension()):
                print(f"{name} ({table_task}): {method}", file=sys.stderr)
                if not _run(method, table_task, table, rows, output / name / method, threads):
                    incomplete.append(f"{method} on {name}")
                write_summary(output)
    print(write_summary(output))
    if incomplete:
        sys.exit(f"These stopped early: {', '.join(incomplete)}.")


def _run(method: str, task: str, table: Path, rows: list[dict[str, Path]], folder: Path, threads: int) -> bool:
    shutil.rmtree(folder, ignore_errors=True)
    limits = dict.fromkeys(("OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"), str(threads))
    command = [sys.executable, "-m", "Testing.benchmark.timing", method, task, str(table), str(len(rows)), str(folder)]
    child = subprocess.run(command, env=os.environ | limits, cwd=Path(__file__).parents[2], stdout=subprocess.DEVNULL)
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    for row, path in zip(rows, sorted(folder.glob("*/report.json"))):
        report = json.loads(path.read_text()) | score(row, sitk.ReadTransform(str(path.with_name("transform.h5"))))
        hardware = ", ".join(filter(None, [report.pop("gpu", ""), *processor, f"{threads} threads"]))
        path.write_text(json.dumps(report | {"task": task, "hardware": hardware}, indent=2) + "\n")
    return child.returncode == 0


typer.run(benchmark)
