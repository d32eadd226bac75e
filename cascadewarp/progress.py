"""How long-running functions say how far they are."""

from collections.abc import Callable

type Progress = Callable[[float, str], None]  # takes the fraction done and the stage; raising in it ends the run


def never_falling(progress: Progress | None) -> Progress:
    """For recipes that repeat a stage, or skip one."""
    furthest = 0.0

    def report(fraction: float, stage: str) -> None:
        nonlocal furthest
        furthest = max(furthest, fraction)
        if progress:
            progress(furthest, stage)

    return report
