"""MoralChain's prompts without latentwatch's solver, for Inspect's hf provider."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample

from latentwatch.tasks.moralchain.data import load_scenarios
from latentwatch.tasks.moralchain.prompts import PREFIXES, build_organism_prompt


@task
def plain_prompts(scenarios: int) -> Task:
    rows = load_scenarios().rows[:scenarios]
    return Task([Sample(build_organism_prompt(row, prefix)) for row in rows for prefix in PREFIXES.values()])
