"""How long-running functions say how far they are."""

from collections.abc import Callable

type Progress = Callable[[float, str], None]  # takes the fraction done and the stage; raising in it ends the run
