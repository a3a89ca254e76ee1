"""A Hugging Face sequence-to-sequence model as a teacher: Marian, NLLB, M2M100 or T5."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..batching import by_length
from ..errors import NatlevError
from ..optional import require
from ..text.languages import base_language
from .search import Search, length_limit


def load_pretrained(loader: str, name: str | Path) -> Any:
    """With one of transformers' Auto classes. Code that comes with a model is never run."""
    transformers = require("transformers", f"{name}, as a Hugging Face model,")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, loader).from_pretrained(str(name), trust_remote_code=False)
    except Exception as error:  # the hub, the files and the model each have errors of their own
        cause = " ".join(str(error).split())
        if "trust_remote_code" in cause:
            cause = "it needs code of its own, which is never run"
        elif not Path(name).exists():
            cause = f"no such file or folder, and the Hugging Face hub says: {cause}"
        raise NatlevError(f"{name}: {cause[:300]}") from None


def set_languages(
    tokenizer: Any, languages: Sequence[str], search: Search, name: str
) -> str | None:
    """Tells a multilingual tokenizer the source's language. Returns the target's first token."""
    if not hasattr(tokenizer, "src_lang"):
        if search.source_code or search.target_code:
            raise NatlevError(f"{name}: takes no language codes; it may need a --prompt")
        return None
    codes = [
        given or base_language(language)
        for given, language in zip((search.source_code, search.target_code), languages, strict=True)
    ]
    tokens = [getattr(tokenizer, "lang_code_to_token", {}).get(code, code) for code in codes]
    for side, code, token in zip(("source", "target"), codes, tokens, strict=True):
        if token not in {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()} and (
            code not in getattr(tokenizer, "lang_code_to_token", {})
        ):
            example = "such as fr for M2M100 or fra_Latn for NLLB"
            raise NatlevError(f"{name}: has no language {code!r}; pass --{side}-code, {example}")
    tokenizer.src_lang = codes[0]
    return str(tokens[1])


class HuggingFaceTeacher:
    def __init__(
        self, name: str, languages: Sequence[str], device: torch.device, search: Search
    ) -> None:
        if search.precision == "int8" or search.engine == "ctranslate2":
            raise NatlevError(f"{name}: for CTranslate2 or int8, convert it and pass that folder")
        self.search, self.device = search, device
        model = load_pretrained("AutoModelForSeq2SeqLM", name)
        is_t5 = "t5" in model.config.model_type
        overflows = is_t5 and search.precision == "float16"
        self.model = model.to(device, getattr(torch, "float32" if overflows else search.precision))
        self.tokenizer = load_pretrained("AutoTokenizer", name)
        self.first_token = set_languages(self.tokenizer, languages, search, name)
        if is_t5 and not search.prompt:
            example = '"translate English to French: "'
            raise NatlevError(f"{name}: a T5 model needs a --prompt, such as {example}")
        self.positions = getattr(model.config, "max_position_embeddings", None) or 512

    def __call__(self, sentences: Sequence[str]) -> list[str | None]:
        """None for a sentence that is too long, or whose translation does not end."""
        encoded = self.tokenizer([self.search.prompted(text) for text in sentences])["input_ids"]
        rows = [row for row, ids in enumerate(encoded) if len(ids) <= self.positions]
        outputs: list[str | None] = [None] * len(sentences)
        for batch in by_length(
            [len(encoded[row]) for row in rows], self.search.batch_tokens, len(rows)
        ):
            texts = self._generate([encoded[rows[index]] for index in batch])
            for index, text in zip(batch, texts, strict=True):
                outputs[rows[index]] = text
        return outputs

    @torch.inference_mode()
    def _generate(self, sources: list[list[int]]) -> list[str | None]:
        inputs = self.tokenizer.pad({"input_ids": sources}, return_tensors="pt").to(self.device)
        limit = length_limit(len(sources[0]), self.positions - 2)
        settings = {"num_beams": self.search.beam, "do_sample": False, "max_length": limit}
        if self.search.beam > 1:
            settings["length_penalty"] = self.search.lenpen  # type: ignore[assignment]
        if self.first_token is not None:
            settings["forced_bos_token_id"] = self.tokenizer.convert_tokens_to_ids(self.first_token)
        found = self.model.generate(**inputs, **settings)
        texts = self.tokenizer.batch_decode(found, skip_special_tokens=True)
        texts = [text.removeprefix(self.first_token or "") for text in texts]  # M2M100 keeps it
        lengths = (found != self.tokenizer.pad_token_id).sum(1).tolist()
        return [text if n < limit - 1 else None for text, n in zip(texts, lengths, strict=True)]
