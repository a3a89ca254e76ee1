"""A fairseq `transformer` checkpoint that translates, by fairseq's search or by CTranslate2's."""

from collections.abc import Sequence
from pathlib import Path

import torch
from fairseq.sequence_generator import SequenceGenerator

from ..batches import Sentences, by_length
from ..formats.data_folder import DataFolder
from ..messages import NatlevError, note
from ..symbols import EOS, PAD
from ..tasks.scorer import TransformerScorer
from .ctranslate2 import CTranslate2Search, converted_checkpoint
from .teachers import Answer, Dropped, Source, TeacherOptions, length_limit


class CheckpointTeacher:
    def __init__(
        self, path: Path, data: DataFolder, device: torch.device, options: TeacherOptions
    ) -> None:
        if options.prompt or options.source_code or options.target_code:
            raise NatlevError(f"{path}: a fairseq checkpoint takes no prompt or language codes")
        self.data, self.device, self.options = data, device, options
        self.scorer, precision = TransformerScorer.load(path, data), options.precision_on(device)
        self.ctranslate2 = None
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
                note(f"using fairseq's own search, because CTranslate2 cannot run: {error}")
        if precision == "int8":
            raise NatlevError("--precision int8 needs --engine ctranslate2")
        self.scorer.to(device, getattr(torch, precision))

    def translate(self, sources: Sequence[Source]) -> list[Answer]:
        limit = self.scorer.limits[0]
        search = self._in_fairseq if self.ctranslate2 is None else self._in_ctranslate2
        outputs = iter(search([source.ids for source in sources if len(source.ids) <= limit]))
        return [next(outputs) if len(s.ids) <= limit else Dropped.OVERLONG for s in sources]

    def _in_ctranslate2(self, sources: Sentences) -> list[Answer]:
        assert self.ctranslate2 is not None
        source, target = self.data.vocabularies
        outputs = self.ctranslate2([[source.symbols[token] for token in ids] for ids in sources])
        return [found if isinstance(found, Dropped) else target.encode(found) for found in outputs]

    def _in_fairseq(self, sources: Sentences) -> list[Answer]:
        model, options, most = self.scorer.model, self.options, self.scorer.limits[1]
        generator = SequenceGenerator(
            [model], model.decoder.dictionary, options.beam, len_penalty=options.lenpen
        )
        outputs: list[Answer] = [Dropped.LOOPING] * len(sources)
        lengths = [len(source) + 1 for source in sources]
        for rows in by_length(lengths, options.batch_tokens(self.device), len(sources)):
            tokens = self.scorer.batch([[*sources[row], EOS] for row in rows], left_pad=True)
            generator.max_len_b = length_limit(len(sources[rows[0]]), most)
            batch = {"net_input": {"src_tokens": tokens, "src_lengths": (tokens != PAD).sum(1)}}
            for row, ranked in zip(rows, generator.generate([model], batch), strict=True):
                output = [token for token in ranked[0]["tokens"].tolist() if token > EOS]
                if len(output) < length_limit(len(sources[row]), most):
                    outputs[row] = output
        return outputs
