from latentwatch.training.schedule import Schedule, Step
from latentwatch.training.trainer import create_objective


def build_step(scenarios, seeds, stage=0, epoch=0, progress=0.0):
    return Step(0, progress, stage, True, epoch, 0.0, list(scenarios), [[seed] for seed in seeds])


def compute_loss(trainable, recipe, scenarios, seeds, **step_fields):
    objective = create_objective(trainable, recipe, Schedule(recipe))
    return objective.compute_loss(build_step(scenarios, seeds, **step_fields))
