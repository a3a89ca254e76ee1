"""A recipe's work folder: where things are in it, and how a finished training is kept."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from ..formats.destinations import inside, new_folder, remove, visible_names, write_manifest
from ..formats.manifests import DESCRIPTIONS, WorkManifest, kind_of, read_manifest
from ..formats.model_folder import parts_of_model
from ..messages import NatlevError

_RESULTS = ("data", "mixed", "distilled", "checkpoints", "models", "untuned", "earlier")
_PARTS = (*_RESULTS, "done", "started", "logs", "output")


class Work:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.data = path / "data"
        self.distilled = path / "distilled"
        self.mixed = path / "mixed"
        """The sources that the teacher translates, if there are more than the corpus's."""
        self.models = path / "models"
        self.output = path / "output"

    def checkpoints(self, name: str) -> Path:
        return self.path / "checkpoints" / name

    def model(self, name: str) -> Path:
        return self.models / name

    def untuned(self, name: str) -> Path:
        """Where a model waits, so that nobody takes it for the finished one."""
        return self.path / "untuned" / name

    def newest(self, path: str | Path) -> Path:
        """A path within a model, which may still be waiting to be tuned."""
        if not Path(path).is_relative_to(self.models):
            return Path(path)
        waiting = self.untuned(str(Path(path).relative_to(self.models)))
        return waiting if waiting.exists() else Path(path)

    def publish(self, model: Path) -> None:
        if (waiting := self.newest(model)) != model:
            with new_folder(model, True, "model", parts_of_model(model)) as scratch:
                shutil.copytree(waiting, scratch, dirs_exist_ok=True)
            remove(waiting)

    def log(self, name: str) -> Path:
        return self.path / "logs" / f"{name}.log"

    def check(self, corpus: Path, inputs: Iterable[str | Path | None]) -> None:
        """Raises NatlevError unless a run can write here without harm to anything of the user's."""
        results = [(self.path / name).resolve() for name in _RESULTS]
        for path in filter(None, inputs):
            if any(map(Path(path).resolve().is_relative_to, results)):
                raise NatlevError(f"{path}: this run may replace it; copy it out of {self.path}")
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise NatlevError(f"{self.path}: is a file, not a folder")
        kind = kind_of(self.path)
        names = visible_names(self.path)
        others = [name for name in names if (self.path / name).resolve() != corpus.resolve()]
        if kind != "work" and others:
            foreign = f"{min(others)}, which `natlev run` did not make"
            content = DESCRIPTIONS[kind] if kind else foreign
            raise NatlevError(f"{self.path}: holds {content}; give the recipe a folder of its own")
        read_manifest(self.path, WorkManifest)
        for part in _PARTS:
            inside(self.path, part)
            if part not in ("data", "mixed", "distilled"):
                for entry in (self.path / part).glob("*"):
                    inside(self.path, entry.relative_to(self.path))

    def claim(self) -> None:
        write_manifest(self.path, WorkManifest())
        for part in ("done", "started", "logs", "output"):
            (self.path / part).mkdir(exist_ok=True)

    def put_aside(self, name: str, lineage: str) -> None:
        """Keeps a training of other settings in `earlier/`. Nothing there is ever deleted."""
        for place, kept in self._places(name, lineage):
            if place.exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                # Only a copy that the user has made can be in the way.
                free = (kept.with_name(kept.name + "+" * count) for count in range(99))
                place.rename(next(path for path in free if not path.exists()))

    def bring_back(self, name: str, lineage: str) -> None:
        for place, kept in self._places(name, lineage):
            if kept.exists() and not place.exists():
                place.parent.mkdir(exist_ok=True)
                kept.rename(place)
                if not any(kept.parent.iterdir()):
                    remove(kept.parent)

    def aside(self, name: str, lineage: str) -> Path:
        return self.path / "earlier" / f"{name}-{lineage}"

    def _places(self, name: str, lineage: str) -> list[tuple[Path, Path]]:
        aside = self.aside(name, lineage)
        places = {
            "checkpoints": self.checkpoints(name),
            "model": self.model(name),
            "untuned": self.untuned(name),
            "log": self.log(name),
        }
        return [(place, aside / part) for part, place in places.items()]
