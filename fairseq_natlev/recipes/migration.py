"""Opening a work folder. An earlier release's finished trainings must not be made again.

Version 1's keys hashed a list of flags that is no longer built. But a checkpoint holds its
settings, so a training counts as done if those are today's.
"""

import contextlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
from fairseq import models
from fairseq.criterions import CRITERION_DATACLASS_REGISTRY

from ..criterions.config import usual_values
from ..formats.destinations import locked, own_file, remove
from ..formats.manifests import MANIFEST, kind_of
from ..modules.presets import preset_values
from ..tasks.checkpoints import load_state
from .stages import Marker, Stage, Stages, digest
from .training import Job
from .work import Work

_TRAININGS = {
    **{name: name for name in ("teacher", "fertility", "ctc", "shallow", "levenshtein")},
    "finetune": "finetuned",
    "train": "editor",
}
# These depend on the machine or on a path, or fairseq changes them as it starts.
_IGNORED = re.compile(
    r"data|teacher|start_from|finetune_from_model|user_dir|save_.*|log_.*|keep_.*|distributed_.*"
    r"|max_tokens.*|update_freq|fp16|bf16_autocast|device_id|nprocs_per_node|.*_lang|_name"
    r"|(en|de)coder_layers_to_keep|warmup_init_lr|batch_size_valid|share_decoder_input.*"
    r"|total_num_update"
)
_GROUPS = ("optimizer", "lr_scheduler", "criterion", "task", "model")
_SLACK_SECONDS = 60
_RECORD = "started/.version-1"
"""The markers as that version left them."""


@contextlib.contextmanager
def opened(stages: Stages) -> Iterator[None]:
    """Locks the work folder, and brings it to today's form. No other code knows an older one."""
    work = stages.work
    is_version_1 = kind_of(work.path) == "work" and not (work.path / MANIFEST).exists()
    if not is_version_1:
        work.claim()
    with locked(work.path / "done", busy=f"{work.path}: another run is using it"):
        if is_version_1:
            _migrate(stages)
            work.claim()
        if (work.path / _RECORD).exists():
            _find_old_trainings(stages)
        _key_old_inputs(stages)
        yield


def _migrate(stages: Stages) -> None:
    work = stages.work
    current = set[str]()
    if not (work.path / _RECORD).exists():
        shutil.copytree(work.path / "done", work.path / _RECORD)
    planned = {stage.name: stage for stage in stages.planned}
    for name, training in _TRAININGS.items():
        old = stages.marker(name, "started") or stages.marker(name)
        if old is not None and not old.lineage:
            with own_file(work.path / "started" / name) as stream:
                lineage = f"version-1-{old.key}"
                stream.write(msgspec.json.encode(Marker(old.key, None, lineage, training)).decode())
    for stage in stages.planned:
        done = stages.marker(stage.name)
        # The shell recipes' markers have no key. Their scores are made again.
        is_keyless = done == Marker() and not stage.name.startswith(("tune", "test", "edit"))
        is_fresh = all(name in current for name in stage.after if name in planned)
        is_trained = stage.job and is_fresh and _is_this_training(stage, stage.job.folder, work)
        if is_keyless or is_trained:
            stages.mark(stage, "started")
            _claim(stages, stage)
            if done is not None:
                stages.mark(stage, "done", run=done.run, cpu_minutes=done.cpu_minutes)
        if stage.output.name.endswith(".choices.json") and stage.output.with_suffix("").exists():
            _convert_choices(stage)
        if stages.is_done(stage):
            current.add(stage.name)


def _find_old_trainings(stages: Stages) -> None:
    """A training that did not fit the first run's settings may fit those of a later one."""
    work = stages.work
    fitting = set[str]()
    for stage in stages.planned:
        old = stages.marker(stage.name, _RECORD)
        if old is None or not fitting >= stages.lineages.keys() & stage.after:
            continue
        lineage = stages.lineages[stage.name]
        if stage.job is None:
            runs = (stages.marker(n, _RECORD) if n in fitting else None for n in stage.after)
            fits = old.key in ("", digest(stage.content, [run and run.run for run in runs]))
        else:
            name = stage.job.name
            kept = f"version-1-{old.key}"
            started = stages.marker(stage.name, "started")
            is_in_place = started is not None and started.lineage == kept
            folder = work.aside(name, kept) / "checkpoints"
            fits = (work.path / _RECORD / f"{stage.name}.{lineage}").exists()
            if not fits and _is_this_training(
                stage, stage.job.folder if is_in_place else folder, work
            ):
                if is_in_place:
                    stages.mark(stage, "started")
                elif not work.aside(name, lineage).exists():
                    work.aside(name, kept).rename(work.aside(name, lineage))
                _claim(stages, stage)
                fits = True
        if fits:
            fitting.add(stage.name)


def _key_old_inputs(stages: Stages) -> None:
    """A training of release 0.4 stays if its checkpoint read the data and the teacher of today."""
    former: dict[str, str] = {}
    for stage in stages.planned:
        content = stage.content
        if stage.job and isinstance(content[-1], dict):
            content = content[:-1]
        former[stage.name] = digest(content, [former.get(name) for name in stage.after])
        started = stages.marker(stage.name, "started")
        if not (stage.job and started) or started.keys_its_inputs:
            continue
        last = stage.job.folder / "checkpoint_last.pt"
        if started.lineage != former[stage.name] or not last.is_file():
            continue
        done = stages.marker(stage.name)
        was_current = done is not None and done.key == stages.key(stage, content)
        if _reads_the_same(stage.job, load_state(last)["cfg"].task):
            stages.mark(stage, "started")
            if done and was_current:
                stages.mark(stage, "done", run=done.run, cpu_minutes=done.cpu_minutes)
        else:
            stages.work.put_aside(stage.job.name, f"{started.lineage}-other-inputs")
            remove(stages.work.path / "done" / stage.name)


def _reads_the_same(job: Job, task: Any) -> bool:
    theirs = (task.data, getattr(task, "teacher", None))
    ours = (job.data, job.files.get("teacher"))
    pairs = zip(theirs, ours, strict=True)
    return all(Path(old or "").name == Path(new or "").name for old, new in pairs)


def _claim(stages: Stages, stage: Stage) -> None:
    """Notes which of today's settings an old stage had, for the stages that came after it."""
    (stages.work.path / _RECORD / f"{stage.name}.{stages.lineages[stage.name]}").touch()


def _is_this_training(stage: Stage, checkpoints: Path, work: Work) -> bool:
    assert stage.job is not None
    path = checkpoints / "checkpoint_last.pt"
    if not path.is_file():
        return False
    times = {marker.name: marker.stat().st_mtime for marker in (work.path / _RECORD).iterdir()}
    earlier = max((times[name] for name in stage.after if name in times), default=0)
    if earlier > times.get(stage.name, path.stat().st_mtime) + _SLACK_SECONDS:
        return False  # an earlier stage has run again since
    stored = load_state(path)["cfg"]
    return _reads_the_same(stage.job, stored.task) and not _differences(stage.job, stored)


def _differences(job: Job, stored: Any) -> list[str]:
    today = vars(job.parsed())
    then: dict[str, Any] = {}
    for group in ("dataset", "distributed_training", "optimization", *_GROUPS):
        then |= dict(stored[group]) if isinstance(stored[group], Mapping) else vars(stored[group])
    model = models.ARCH_MODEL_REGISTRY[today["arch"]]
    if hasattr(model, "config_class"):
        today |= asdict(model.config_class.rebuild(job.parsed()))
        then |= asdict(model.config_class.rebuild(stored.model))
        usual = usual_values(CRITERION_DATACLASS_REGISTRY[today["criterion"]])
        usual |= preset_values(model.kind, today["preset"])
        today |= {name: usual[name] for name in usual if today.get(name) is None}
    names = (name for name in today.keys() & then.keys() if not _IGNORED.fullmatch(name))
    different = [name for name in names if today[name] is not None and today[name] != then[name]]
    tokens = [
        a["max_tokens"] * a["update_freq"][0] * a["distributed_world_size"]
        for a in (today, then)
        if a["max_tokens"]
    ]
    return different + ["tokens"] * (max(tokens, default=0) > 1.02 * min(tokens, default=0))


def _convert_choices(stage: Stage) -> None:
    old = stage.output.with_suffix("")
    rows = ([*line.split(maxsplit=2), ""] for line in old.read_text().splitlines())
    with own_file(stage.output) as stream:
        json.dump(
            [{"bleu": float(r[0]), "model": r[1], "flags": r[2]} for r in rows], stream, indent=1
        )
    old.unlink()
