"""A recipe, expanded into its list of stages."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .data_stages import DataStages
from .jobs import Jobs
from .scoring import Scoring
from .scoring_stages import ScoringStages
from .settings import Recipe
from .stages import Stage, refuse_twins
from .training_stages import TrainingStages
from .work import Work


class Plan(NamedTuple):
    stages: list[Stage]
    scoring: Scoring
    rows: list[str]
    """The systems that are tested."""
    tuned: list[str]


def expand(recipe: Recipe, files: Mapping[str, Sequence[Path]], work: Work) -> Plan:
    """`files` maps train, valid and test to their source, target and perhaps draft files."""
    jobs = Jobs(recipe, work)
    data = DataStages(jobs, files)
    trainings = TrainingStages(jobs)
    scores = ScoringStages(jobs, Scoring(work, files, recipe))

    stages = [data.prepare()]
    if recipe.trains_a_teacher:
        stages.append(trainings.teacher())
    if recipe.distills:
        stages.append(data.distill())
    stages += trainings.students()
    tests = list(scores.stages(stages))
    stages += tests
    if recipe.report.latency:
        stages.append(scores.latency(tests))

    refuse_twins("stages", [stage.name for stage in stages])
    refuse_twins("models", [stage.job.name for stage in stages if stage.job])
    return Plan(stages, scores.scoring, [*scores.rows], scores.tuned)
