"""A fairseq `transformer` checkpoint that translates, in CTranslate2, our layers or fairseq."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from fairseq.sequence_generator import SequenceGenerator

from ..backends.torch_teacher import TorchTeacher
from ..batches import Sentences, by_length
from ..formats.data_folder import DataFolder
from ..messages import NatlevError, note
from ..modules.blocks import sentence_attention
from ..symbols import EOS
from ..tasks.scorer import TransformerScorer, stock_sample
from .beam import beam_search, greedy_search
from .ctranslate2 import CTranslate2Search, converted_checkpoint
from .teachers import Answer, Dropped, Source, TeacherOptions, length_limit


class CheckpointTeacher:
    def __init__(
        self, path: Path, data: DataFolder, device: torch.device, options: TeacherOptions
    ) -> None:
        if options.prompt or options.source_code or options.target_code:
            raise NatlevError(f"{path}: a fairseq checkpoint takes no prompt or language codes")
        self.data = data
        self.device = device
        self.options = options
        self.scorer = TransformerScorer.load(path, data)
        precision = options.precision_on(device)
        self.ctranslate2 = None
        self._search = self._in_ctranslate2
        self.engine = f"CTranslate2 {precision}"
        if options.engine in ("auto", "ctranslate2"):
            try:
                with converted_checkpoint(self.scorer.model, data, str(path)) as folder:
                    self.ctranslate2 = CTranslate2Search(
                        folder, str(path), device, precision, options
                    )
                return
            except NatlevError as error:
                if options.engine == "ctranslate2" or precision == "int8":
                    raise NatlevError(f"{error}; use --engine fairseq") from None
                note(f"searching on torch, because CTranslate2 cannot run: {error}")
        if precision == "int8":
            raise NatlevError("--precision int8 needs --engine ctranslate2")
        self.scorer.to(device, getattr(torch, precision))
        self._search = self._in_fairseq
        self.engine = "fairseq"
        if options.engine == "natlev":
            self.scorer.settings()  # names any part that our layers lack
        if options.engine in ("auto", "natlev") and self.scorer.network is not None:
            self._ours = TorchTeacher(self.scorer.network)
            self._search = self._in_our_layers
            self.engine = "torch"

    def translate(self, sources: Sequence[Source]) -> list[Answer]:
        limit = self.scorer.limits[0]
        outputs = iter(self._search([source.ids for source in sources if len(source.ids) <= limit]))
        return [next(outputs) if len(s.ids) <= limit else Dropped.OVERLONG for s in sources]

    def _in_ctranslate2(self, sources: Sentences) -> list[Answer]:
        assert self.ctranslate2 is not None
        source, target = self.data.vocabularies
        outputs = self.ctranslate2([[source.symbols[token] for token in ids] for ids in sources])
        return [found if isinstance(found, Dropped) else target.encode(found) for found in outputs]

    def _in_our_layers(self, sources: Sentences) -> list[Answer]:
        options = self.options

        def search(batch: Sentences, limit: int) -> list[list[int]]:
            if len(batch) == options.beam == 1:
                return [greedy_search(self._ours, batch[0], limit)]
            return beam_search(self._ours.network, batch, options.beam, options.lenpen, limit)

        return self._in_batches(sources, search)

    @sentence_attention()
    def _in_fairseq(self, sources: Sentences) -> list[Answer]:
        model = self.scorer.model
        options = self.options
        generator = SequenceGenerator(
            [model], model.decoder.dictionary, options.beam, len_penalty=options.lenpen
        )

        def search(batch: Sentences, limit: int) -> list[list[int]]:
            generator.max_len_b = limit
            sample = stock_sample([[*source, EOS] for source in batch], self.device)
            found = (ranked[0]["tokens"] for ranked in generator.generate([model], sample))
            return [[token for token in output.tolist() if token > EOS] for output in found]

        return self._in_batches(sources, search)

    def _in_batches(
        self, sources: Sentences, search: Callable[[Sentences, int], list[list[int]]]
    ) -> list[Answer]:
        """`search` gets sources of like lengths, and the most tokens that it may write."""
        most = self.scorer.limits[1]
        outputs: list[Answer] = [Dropped.LOOPING] * len(sources)
        lengths = [len(source) + 1 for source in sources]
        for rows in by_length(lengths, self.options.batch_tokens(self.device), len(sources)):
            batch = [sources[row] for row in rows]
            found = search(batch, length_limit(len(batch[0]), most))
            for row, output in zip(rows, found, strict=True):
                if len(output) < length_limit(len(sources[row]), most):
                    outputs[row] = output
        return outputs
