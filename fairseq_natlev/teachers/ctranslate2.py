"""A converted CTranslate2 folder as a teacher."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..errors import NatlevError
from ..optional import require
from ..store.folder import Folder
from ..symbols import CONTROL_SYMBOLS
from ..text.pieces import PieceTokenizer, read_model
from .huggingface import load_pretrained, set_languages
from .search import Search, length_limit

_SOURCE_PIECES = ("source.spm", "source.model", "sentencepiece.model", "spm.model")
_MOST_TOKENS = 1000


class _HubTokens:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def encode(self, text: str) -> list[str]:
        return list(self.tokenizer.convert_ids_to_tokens(self.tokenizer.encode(text)))

    def join(self, tokens: Sequence[str]) -> str:
        ids = self.tokenizer.convert_tokens_to_ids(list(tokens))
        return str(self.tokenizer.decode(ids, skip_special_tokens=True))


class CTranslate2Teacher:
    """It cuts text with the tokenizer files beside it, or else shares the data's subwords."""

    def __init__(self, path: Path, data: Folder, device: torch.device, search: Search) -> None:
        ctranslate2 = require("ctranslate2", f"{path}, a CTranslate2 model,")
        self.search, self.first_token = search, None
        self.source: Any
        self.target: Any
        pieces = [path / name for name in _SOURCE_PIECES if (path / name).exists()]
        if (path / "tokenizer_config.json").exists():
            tokenizer = load_pretrained("AutoTokenizer", path)
            self.first_token = set_languages(tokenizer, data.languages, search, str(path))
            self.source = self.target = _HubTokens(tokenizer)
        elif pieces:
            own = pieces[0].with_name(pieces[0].name.replace("source", "target"))
            self.source, self.target = (PieceTokenizer(read_model(p)) for p in (pieces[0], own))
        elif _shares_dictionary(path, data):
            self.source, self.target = data.pipelines
        else:
            raise NatlevError(
                f"{path}: has another vocabulary than {data.path}, and no tokenizer; copy its "
                "Hugging Face tokenizer files, or source.spm and target.spm, into it"
            )
        threads = torch.get_num_threads()
        try:
            self.translator = ctranslate2.Translator(
                str(path),
                device.type,
                device_index=device.index or 0,
                compute_type=search.precision,
                inter_threads=threads if device.type == "cpu" else 1,
                intra_threads=1,
            )
            self(["a"])  # it looks for its CUDA libraries only now
        except (RuntimeError, ValueError) as error:
            raise NatlevError(f"{path}: {' '.join(str(error).split())}") from None
        finally:
            torch.set_num_threads(threads)

    def __call__(self, sentences: Sequence[str]) -> list[str | None]:
        """None for a sentence that is too long, or whose translation does not end."""
        search = self.search
        sources = [self.source.encode(search.prompted(text))[:_MOST_TOKENS] for text in sentences]
        limits = [length_limit(len(source), _MOST_TOKENS) for source in sources]
        results = self.translator.translate_batch(
            sources,
            [[self.first_token]] * len(sources) if self.first_token else None,
            max_batch_size=search.max_tokens or 300,
            batch_type="tokens",
            beam_size=search.beam,
            length_penalty=search.lenpen,
            max_decoding_length=max(limits),
        )
        outputs = (result.hypotheses[0][bool(self.first_token) :] for result in results)
        return [
            self.target.join(output)
            if len(output) < limit - 1 and len(source) < _MOST_TOKENS
            else None
            for source, output, limit in zip(sources, outputs, limits, strict=True)
        ]


def _shares_dictionary(path: Path, data: Folder) -> bool:
    for name in ("shared_vocabulary.json", "source_vocabulary.json"):
        if (path / name).exists():
            theirs = set(json.loads((path / name).read_bytes()))
            return theirs.issuperset(data.vocabularies[0].symbols[len(CONTROL_SYMBOLS) :])
    return False
