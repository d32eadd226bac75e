"""Every recipe, and the choice among them."""

from dataclasses import replace

from cascadewarp.errors import InputError
from cascadewarp.networks.weights import load_weights
from cascadewarp.recipes import abdomen, brain, films, general, lungs, pictures
from cascadewarp.recipes.job import Fit, Job, Recipe, Situation
from cascadewarp.recipes.situation import find_situation

# The first that suits a pair wins. The last for each dimension suits any.
RECIPES = (
    films.RECIPE,
    pictures.RECIPE,
    brain.RECIPE,
    abdomen.RECIPE,
    lungs.RECIPE,
    general.RECIPE,
)
TASKS = {recipe.task.name: recipe.task for recipe in RECIPES if recipe is not pictures.RECIPE}  # those with weights


def run_recipe(job: Job) -> tuple[Situation, Recipe, Fit]:
    usable = [recipe for recipe in RECIPES if recipe.task.dimension == job.dimension]
    wanted = _wanted(job, usable)
    job.progress(0.05, "Finding the anatomy")
    situation = find_situation(job)
    if recipe := next((recipe for recipe in wanted if recipe.suits(job, situation)), None):
        return situation, recipe, recipe.run(job, situation)
    fallback = usable[-1]
    fit = fallback.run(job.with_shipped_weights(), situation)
    doubt = f"At least one image does not look like the task {wanted[0].task.name}."
    return situation, wanted[0], replace(fit, doubts=(doubt, *fit.doubts))


def _wanted(job: Job, usable: list[Recipe]) -> list[Recipe]:
    """Those that the user's task and weights leave."""
    options = job.options
    name: str | None = None if options.task == "auto" else options.task
    if options.weights:
        expected = name or (films.TASK.name if job.dimension == 2 else None)
        name = load_weights(options.weights, expected, job.device).task
        usable = [recipe for recipe in usable if recipe.task in TASKS.values()]
    if wanted := [recipe for recipe in usable if name in (None, recipe.task.name)]:
        return wanted
    remedy = "pick other weights" if options.weights else "choose the task auto"
    raise InputError(f"The task {name} is not for {job.dimension}D images; {remedy}.")
