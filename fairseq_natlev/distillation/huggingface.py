"""A teacher with a vocabulary of its own: a Hugging Face model, or a CTranslate2 folder."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import torch

from ..batches import by_length
from ..convert.pretrained import load_pretrained
from ..formats.data_folder import DataFolder
from ..messages import NatlevError, note
from ..text.rare_letters import Speller
from .ctranslate2 import CTranslate2Search, Tokens, converted_hub_model
from .teachers import Answer, Dropped, Source, TeacherOptions, length_limit
from .tokens import HubTokens, TeacherTokens, tokens_of_folder

# CTranslate2 takes over if it gives transformers' own text for so many sources.
_PROBES = 4


class ConvertedTeacher:
    """A CTranslate2 folder."""

    tokens: TeacherTokens
    ctranslate2: CTranslate2Search | None

    def __init__(
        self, path: Path, data: DataFolder, device: torch.device, options: TeacherOptions
    ) -> None:
        self.tokens, is_t5 = tokens_of_folder(path, data, options)
        precision = options.precision_on(device, is_t5)
        self.ctranslate2 = CTranslate2Search(path, str(path), device, precision, options)
        self.speller = Speller(self.tokens.lacks, data.real_text())

    @property
    def engine(self) -> str:
        return "CTranslate2" if self.ctranslate2 else "transformers"

    def translate(self, sources: Sequence[Source]) -> list[Answer]:
        answers: list[Answer] = []
        for source, output in zip(sources, self.search([s.text for s in sources]), strict=True):
            if isinstance(output, Dropped):
                answers.append(output)
            else:
                text = self.speller.restore(self.tokens.join(output), source.text)
                answers.append(Dropped.UNSPELLED if text is None else text)
        return answers

    def search(self, texts: Sequence[str]) -> list[Tokens | Dropped]:
        assert self.ctranslate2 is not None
        return self.ctranslate2(list(map(self.tokens.encode, texts)), self.tokens.first_token)


class HuggingFaceTeacher(ConvertedTeacher):
    """Marian, T5, M2M100 or NLLB. It runs in CTranslate2 where that gives the same text."""

    tokens: HubTokens

    def __init__(
        self, name: str, data: DataFolder, device: torch.device, options: TeacherOptions
    ) -> None:
        self.options = options
        self.device = device
        self.ctranslate2 = None
        self.model = load_pretrained("AutoModelForSeq2SeqLM", name).to(device, torch.float32)
        self.tokens = HubTokens(name, data.languages, options)
        self.speller = Speller(self.tokens.lacks, data.real_text())
        self.positions = getattr(self.model.config, "max_position_embeddings", None) or 512
        precision = options.precision_on(device, self.tokens.is_t5)
        if options.engine in ("auto", "ctranslate2"):
            try:
                self.ctranslate2 = self._checked_conversion(name, data, precision)
                del self.model
                return
            except NatlevError as error:
                if options.engine == "ctranslate2":
                    raise
                note(f"using transformers' own search, because CTranslate2 will not do: {error}")
        if precision == "int8":
            note("int8 needs CTranslate2, so the teacher runs in float32")
        else:
            self.model.to(getattr(torch, precision))

    def _checked_conversion(self, name: str, data: DataFolder, precision: str) -> CTranslate2Search:
        texts = [*itertools.islice(filter(None, data.sources("train")), _PROBES)]
        # The two beam searches stop by different rules, so the networks are compared greedily.
        greedy = TeacherOptions(beam=1)
        with converted_hub_model(name) as folder:
            search = CTranslate2Search(folder, name, self.device, "float32", greedy)
            found = search(list(map(self.tokens.encode, texts)), self.tokens.first_token)
            if found != self._in_transformers(texts, greedy):
                raise NatlevError(f"{name}: its text differs from that of transformers")
            return CTranslate2Search(folder, name, self.device, precision, self.options)

    def search(self, texts: Sequence[str]) -> list[Tokens | Dropped]:
        if self.ctranslate2 is None:
            return self._in_transformers(texts, self.options)
        return super().search(texts)

    @torch.inference_mode()
    def _in_transformers(
        self, texts: Sequence[str], options: TeacherOptions
    ) -> list[Tokens | Dropped]:
        tokenizer = self.tokens.tokenizer
        first = self.tokens.first_token
        sources = list(map(self.tokens.ids, texts))
        settings = {"num_beams": options.beam, "do_sample": False, "forced_eos_token_id": None}
        if options.beam > 1:
            settings["length_penalty"] = options.lenpen  # type: ignore[assignment]
        if first is not None:
            settings["forced_bos_token_id"] = tokenizer.convert_tokens_to_ids(first)
        outputs: list[Tokens | Dropped] = [Dropped.OVERLONG] * len(texts)
        fitting = [row for row, ids in enumerate(sources) if len(ids) <= self.positions]
        lengths = [len(sources[row]) for row in fitting]
        for batch in by_length(lengths, options.batch_tokens(self.device), len(texts)):
            rows = [fitting[index] for index in batch]
            inputs = tokenizer.pad(
                {"input_ids": [sources[row] for row in rows]}, return_tensors="pt"
            )
            limit = length_limit(len(sources[rows[0]]), self.positions - 2)
            found = self.model.generate(**inputs.to(self.device), **settings, max_length=limit)
            # Padding may be </s> too, so an output ends at its first one.
            for row, ids in zip(rows, found[:, 1 + bool(first) :].tolist(), strict=True):
                end = ids.index(tokenizer.eos_token_id) if tokenizer.eos_token_id in ids else limit
                has_ended = end < length_limit(len(sources[row]), self.positions - 2) - 1
                outputs[row] = (
                    tokenizer.convert_ids_to_tokens(ids[:end]) if has_ended else Dropped.LOOPING
                )
        return outputs
