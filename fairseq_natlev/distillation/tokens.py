"""How a teacher with a vocabulary of its own is asked, and how its tokens become text."""

import functools
import json
import re
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..convert.pretrained import load_pretrained
from ..formats.folder import Folder
from ..messages import NatlevError
from ..symbols import CONTROL_SYMBOLS
from ..text.languages import base_language
from ..text.pieces import PieceTokenizer, read_model
from ..text.rare_letters import UNKNOWN
from ..text.tokenizer import Tokenizer
from .teachers import TeacherOptions

_SOURCE_PIECES = ("source.spm", "spiece.model", "source.model", "sentencepiece.model", "spm.model")
_MARIAN_CODE = re.compile(r">>[\w-]+<<")


class TeacherTokens:
    """`source` and `target` cut the text, and `vocabulary` holds all the teacher's tokens."""

    first_token: str | None = None
    """What a multilingual model's output must start from."""

    def __init__(
        self, source: Tokenizer, target: Tokenizer, vocabulary: Container[str], end: Sequence[str]
    ) -> None:
        self._source = source
        self._target = target
        self._vocabulary = vocabulary
        self._end = end
        self.prompt = ""

    def encode(self, text: str) -> list[str]:
        if _MARIAN_CODE.fullmatch(self.prompt):
            return [self.prompt, *self._source.encode(text), *self._end]
        return [*self._source.encode(f"{self.prompt} {text}".lstrip()), *self._end]

    def join(self, tokens: Sequence[str]) -> str:
        """With UNKNOWN for each `<unk>`."""
        return self._target.join([UNKNOWN if token == "<unk>" else token for token in tokens])

    def lacks(self, character: str) -> bool:
        return any(token not in self._vocabulary for token in self._source.encode(character))


class HubTokens(TeacherTokens):
    """With the model's own Hugging Face tokenizer."""

    def __init__(self, name: str, languages: Sequence[str], options: TeacherOptions) -> None:
        self.tokenizer = load_pretrained("AutoTokenizer", name)
        self.is_t5 = "T5" in type(self.tokenizer).__name__
        self._special = set(self.tokenizer.all_special_tokens) - {self.tokenizer.unk_token}
        self._ids = functools.lru_cache(1 << 16)(self.tokenizer.encode)
        if hasattr(self.tokenizer, "src_lang"):
            self.first_token = _set_languages(self.tokenizer, languages, options, name)
            self.prompt = options.prompt or ""
        else:
            self.prompt = _prompt(name, self.tokenizer.get_vocab(), self.is_t5, options)

    def ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(f"{self.prompt} {text}".lstrip()))

    def encode(self, text: str) -> list[str]:
        return list(self.tokenizer.convert_ids_to_tokens(self.ids(text)))

    def join(self, tokens: Sequence[str]) -> str:
        words = (token for token in tokens if token not in self._special)
        marked = [UNKNOWN if token == self.tokenizer.unk_token else token for token in words]
        return str(self.tokenizer.convert_tokens_to_string(marked))

    def lacks(self, character: str) -> bool:
        return self.tokenizer.unk_token_id in self._ids(character)


def tokens_of_folder(
    path: Path, data: Folder, options: TeacherOptions
) -> tuple[TeacherTokens, bool]:
    """For a CTranslate2 folder, by the tokenizer files in it. Also returns whether it is a T5."""
    if (path / "tokenizer_config.json").exists():
        hub = HubTokens(str(path), data.languages, options)
        return hub, hub.is_t5
    names = ("shared_vocabulary.json", "source_vocabulary.json")
    vocabulary = set(next(filter(None, (_json(path / name) for name in names)), ()))
    pieces = next((path / name for name in _SOURCE_PIECES if (path / name).exists()), None)
    if pieces is not None:
        of_target = pieces.with_name(pieces.name.replace("source", "target"))
        source, target = (PieceTokenizer(read_model(file)) for file in (pieces, of_target))
        # Marian and T5 end a source with </s>. Only some converters make CTranslate2 add it.
        adds_it = (_json(path / "config.json") or {}).get("add_source_eos")
        end = ["</s>"] if pieces.name in _SOURCE_PIECES[:2] and not adds_it else []
        tokens = TeacherTokens(source, target, vocabulary, end)
    elif vocabulary.issuperset(data.symbols[0][len(CONTROL_SYMBOLS) :]):
        tokens = TeacherTokens(*data.pipelines, vocabulary, ())
    else:
        raise NatlevError(
            f"{path}: has another vocabulary than {data.path}, and no tokenizer; copy its "
            "Hugging Face tokenizer files, or source.spm and target.spm, into it"
        )
    is_t5 = "<extra_id_0>" in vocabulary or (path / "spiece.model").exists()
    tokens.prompt = _prompt(str(path), sorted(vocabulary), is_t5, options)
    return tokens, is_t5


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else None


def _prompt(
    name: str, vocabulary: Sequence[str] | Mapping[str, int], is_t5: bool, options: TeacherOptions
) -> str:
    """What goes before each source. Without the right one, a model writes any of its languages."""
    prompt = (options.prompt or "").strip()
    codes = sorted(filter(_MARIAN_CODE.fullmatch, vocabulary))
    if options.source_code or (options.target_code and not codes):
        raise NatlevError(f"{name}: takes no language codes; it may need a --prompt")
    if is_t5 and not prompt:
        raise NatlevError(
            f'{name}: a T5 model needs a --prompt, such as "translate English to French:"; the '
            "original ones also know German and Romanian"
        )
    if options.target_code:
        prompt = f">>{options.target_code.strip('<>')}<<"
    if (len(codes) > 1 or _MARIAN_CODE.fullmatch(prompt)) and prompt not in codes:
        choices = ", ".join(code.strip("<>") for code in codes) or "none"
        raise NatlevError(f"{name}: needs its target language; --target-code can be {choices}")
    return prompt


def _set_languages(
    tokenizer: Any, languages: Sequence[str], options: TeacherOptions, name: str
) -> str:
    """Tells a multilingual tokenizer the source's language. Returns the target's first token."""
    given = (options.source_code, options.target_code)
    codes = [
        code or base_language(language) for code, language in zip(given, languages, strict=True)
    ]
    by_code = getattr(tokenizer, "lang_code_to_token", {})
    known = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab(), *by_code}
    for side, code in zip(("source", "target"), codes, strict=True):
        if code not in known:
            example = "such as fr for M2M100 or fra_Latn for NLLB"
            raise NatlevError(f"{name}: has no language {code!r}; pass --{side}-code, {example}")
    tokenizer.src_lang = codes[0]
    return str(by_code.get(codes[1], codes[1]))
