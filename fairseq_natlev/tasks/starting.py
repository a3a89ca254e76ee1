"""Where a training's first weights come from: `--start-from` and `--teacher-init`."""

from typing import TYPE_CHECKING, Any

import torch

from ..batches import Sentences
from ..convert.pretrained import Pretrained, is_hub_model
from ..messages import NatlevError
from ..models.extensions.imitation import Imitation
from ..models.extensions.starting import initialise
from .checkpoints import load_model

if TYPE_CHECKING:
    from .base import NatlevTask

_SAMPLE_PAIRS = 300
_LONGEST = 100


class Start:
    def __init__(self, task: "NatlevTask") -> None:
        self._task = task
        self._cfg = task.cfg
        self._part = str(task.cfg.teacher_init)

    @property
    def is_from_the_hub(self) -> bool:
        return self._part != "none" and is_hub_model(str(self._cfg.teacher))

    def prompt_ids(self) -> str:
        data = self._task.data()
        asked = data.manifest.distilled or {}
        code = asked.get("target_code") and f">>{asked['target_code'].strip('<>')}<<"
        prompt = self._cfg.prompt
        if prompt is None:
            prompt = code or asked.get("prompt", "")
        known = data.vocabularies[0].ids
        return " ".join(map(str, [known[prompt]] if prompt in known else data.as_ids(prompt, 0)))

    def give_weights(self, model: Any) -> None:
        imitates = getattr(model.cfg, "imitate_encoder", False)
        origin = self._origin(model.cfg.prompt_ids)
        if origin is not None:
            name = self._cfg.start_from or str(self._cfg.teacher)
            initialise(model, origin, self._part != "encoder", name, self._first_pairs())
        if imitates:
            if origin is None:
                raise NatlevError("--imitate-encoder needs --start-from or --teacher-init")
            model.parts = model.parts._replace(encode=Imitation(model, origin))

    def _origin(self, prompt_ids: str) -> Any:
        """The network to take weights from, if there is one."""
        cfg = self._cfg
        task = self._task
        if cfg.prompt is not None and not self.is_from_the_hub:
            raise NatlevError("--prompt needs a T5 or Marian --teacher, and --teacher-init")
        if cfg.start_from is not None:
            if self._part != "none":
                raise NatlevError("--start-from and --teacher-init both give the first weights")
            with torch.random.fork_rng([]):
                return load_model([cfg.start_from], task.folder())
        if self.is_from_the_hub:
            return Pretrained(str(cfg.teacher)).network(task.folder(), prompt_ids)
        if self._part == "none" or task.teacher is None:
            return None
        task.teacher.settings()  # names any part that our network lacks
        return task.teacher.network

    def _first_pairs(self) -> tuple[Sentences, Sentences]:
        data = self._task.data()
        split = self._cfg.train_subset
        if not data.has(split, data.target_lang):
            return (), ()
        sides = (side.block(0, _SAMPLE_PAIRS).sentences() for side in data.read(split))
        pairs = [p for p in zip(*sides, strict=True) if all(0 < len(s) < _LONGEST for s in p)]
        return [source for source, _ in pairs], [target for _, target in pairs]
