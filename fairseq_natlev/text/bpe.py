"""Byte-pair encoding: learning merges, and cutting words with them, perhaps after Moses."""

import contextlib
import functools
import html
import io
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..messages import NatlevError
from ..symbols import CONTROL_SYMBOLS, JOINS_LEFT, JOINS_RIGHT
from .languages import base_language
from .reader import read_whole_lines
from .tokenizer import Tokenizer

Merges = list[tuple[str, str]]

# A subword that ends with this is joined to the next one.
CONTINUATION = "@@"
_NMT_HEADER = "#version: 0.2"
# Merging takes quadratic time, and nothing this long is a word.
_MAX_WORD_CHARACTERS = 256


def read_merges(path: str | Path) -> Merges:
    """Codes in fastBPE's or subword-nmt's format. Blank lines and repeats are passed over."""
    merges: dict[tuple[str, str], None] = {}
    columns = None
    for number, line in read_whole_lines(path):
        parts = [part for part in line.replace("\t", " ").split(" ") if part]
        if not parts:
            continue
        if columns is None and " ".join(parts) == _NMT_HEADER:
            columns = 2
            continue
        if (columns is None and parts[0] == "#version:") or parts[1:2] == ["</w>"]:
            raise NatlevError(f"{path}, line {number}: only version 0.2 BPE codes are supported")
        columns = columns or (2 if len(parts) == 2 else 3)
        if len(parts) != columns or (columns == 3 and not parts[2].isdecimal()):
            expected = "two symbols" + (" and a count" if columns == 3 else "")
            raise NatlevError(f"{path}, line {number}: a merge needs {expected}; is the line cut?")
        merges.setdefault((parts[0], parts[1]))
    if not merges:
        raise NatlevError(f"{path}: holds no BPE merges")
    if impostor := _looks_like(list(merges)):
        raise NatlevError(f"{path}: looks like {impostor}, not like BPE codes")
    return list(merges)


def _looks_like(merges: Merges) -> str | None:
    """Other files with two columns, which would cut all text into characters."""
    if any(right.endswith("</w>") for _, right in merges):
        return None
    marked = {left[0] for left, _ in merges}
    if all(re.fullmatch(r"-?[\d.]+(e-?\d+)?", right) for _, right in merges):
        return "a SentencePiece .vocab" if "\u2581" in marked else "a dictionary"
    return "Hugging Face's merges.txt" if marked & {"\u0120", "\u2581"} else None


def write_merges(merges: Merges, path: Path) -> None:
    """In fastBPE's format. Only the order matters, so the counts are ranks."""
    lines = (f"{left} {right} {len(merges) - rank}\n" for rank, (left, right) in enumerate(merges))
    path.write_text("".join(lines), encoding="utf-8")


def learn_merges(word_counts: Mapping[str, int], count: int) -> Merges:
    """Up to `count` merges; fewer if no more pairs occur twice."""
    from subword_nmt.learn_bpe import learn_bpe

    entries = [f"{w} {n}" for w, n in word_counts.items() if 1 < len(w) <= _MAX_WORD_CHARACTERS]
    codes = io.StringIO()
    if entries:
        # Its messages and bar ignore whether there is a terminal. ValueError: no pair is left.
        quiet = (
            contextlib.nullcontext() if os.isatty(2) else contextlib.redirect_stderr(io.StringIO())
        )
        with quiet, contextlib.suppress(ValueError):
            learn_bpe(entries, codes, count, is_dict=True)
    pairs = (line.split(" ") for line in codes.getvalue().split("\n")[1:-1])
    merges = list(dict.fromkeys((left, right) for left, right in pairs if right != "</w>"))
    if not merges:
        raise NatlevError("the training text is too small to learn BPE from; use --bpe none")
    return merges


class Segmenter:
    """Splits words into subwords, through fastBPE where it is installed."""

    def __init__(self, merges: Merges, backend: str | None = None) -> None:
        self.merges = merges
        self._apply = _BACKENDS[backend or default_backend()](merges)

    def split(self, word: str) -> tuple[str, ...]:
        """The subwords, unmarked."""
        if len(word) <= _MAX_WORD_CHARACTERS:
            parts = self._apply(word).split(CONTINUATION + " ")
            if "".join(parts) == word and all(parts):  # a literal </w> can confuse both libraries
                return tuple(parts)
        return tuple(word)


def default_backend() -> str:
    try:
        import fastBPE  # noqa: F401
    except ImportError:
        return "subword-nmt"
    return "fastBPE"


def _fast_bpe(merges: Merges) -> Callable[[str], str]:
    import fastBPE

    # It aborts the process on odd codes, so it reads only what we wrote. It splits lines at any
    # ASCII space, and cleaned words hold none of those.
    usable = [
        pair for pair in merges if len("".join(pair).split()) == 1 and all(map(str.strip, pair))
    ]
    with tempfile.TemporaryDirectory() as folder, _silent_stderr():
        write_merges(usable, Path(folder, "codes"))
        model = fastBPE.fastBPE(str(Path(folder, "codes")))
    return lambda word: model.apply([word])[0]


def _subword_nmt(merges: Merges) -> Callable[[str], str]:
    from subword_nmt.apply_bpe import BPE

    model = BPE(io.StringIO("\n".join([_NMT_HEADER, *map(" ".join, merges)])))

    def apply(word: str) -> str:
        model.cache.clear()  # it has no bound; ours has
        return " ".join(model.segment_tokens([word]))

    return apply


_BACKENDS = {"fastBPE": _fast_bpe, "subword-nmt": _subword_nmt}


@contextlib.contextmanager
def _silent_stderr() -> Iterator[None]:
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


# Follows a word's last token if that would otherwise read as a control symbol or as unfinished.
ESCAPE = "\u241b"
_MOSES_ESCAPES = ("&apos;", "&quot;", "&amp;")
_MOSES_HYPHEN = "@-@"
_CACHED = 1 << 16


class TextPipeline(Tokenizer):
    """Moses escapes and splits hyphens only if the dictionary's `symbols` show that it did."""

    def __init__(
        self,
        language: str,
        tokenizer: str | None,
        segmenter: Segmenter | None,
        lowercase: bool = False,
        symbols: Sequence[str] = (),
    ) -> None:
        self.segmenter = segmenter
        self.lowercase = lowercase
        self.reads_raw_text = self.respaces = tokenizer is not None
        self._word_tokens = functools.lru_cache(_CACHED)(self._cut)
        self._token_text = functools.lru_cache(_CACHED)(self._unmarked)
        self._moses = None
        self._escapes = self._splits_hyphens = False
        if tokenizer == "moses":
            from sacremoses import MosesDetokenizer, MosesTokenizer

            language = base_language(language)
            self._moses = MosesTokenizer(language), MosesDetokenizer(language)
            self._escapes = any(symbol.startswith(_MOSES_ESCAPES) for symbol in symbols)
            self._splits_hyphens = _MOSES_HYPHEN in symbols

    def tokenize(self, line: str) -> list[str]:
        if self._moses is None:
            return super().tokenize(line)
        words = self._moses[0].tokenize(line, self._splits_hyphens, escape=self._escapes)
        return [word.lower() for word in words] if self.lowercase else list(words)

    def segment(self, words: Iterable[str]) -> list[str]:
        return [token for word in words for token in self._word_tokens(word)]

    def _cut(self, word: str) -> tuple[str, ...]:
        *parts, last = (word,) if self.segmenter is None else self.segmenter.split(word)
        ambiguous = last in CONTROL_SYMBOLS or last.endswith(ESCAPE) or self.continues(last)
        return *(part + CONTINUATION for part in parts), last + ESCAPE if ambiguous else last

    def continues(self, token: str) -> bool:
        """Whether the next token belongs to the same word."""
        return self.segmenter is not None and token.endswith(CONTINUATION)

    def boundary(self, token: str) -> int:
        return JOINS_LEFT | JOINS_RIGHT * self.continues(token)

    def spelling(self, token: str) -> str:
        text = self._unmarked(token)
        if self._moses is not None and token == _MOSES_HYPHEN:
            return "- "
        return html.unescape(text) if self._escapes else text

    def join(self, tokens: Sequence[str]) -> str:
        words = "".join(map(self._token_text, tokens)).split()
        if self._moses is None:
            return " ".join(words)
        return str(self._moses[1].detokenize(words, unescape=self._escapes))

    def _unmarked(self, token: str) -> str:
        if self.continues(token):
            return token[: -len(CONTINUATION)]
        return token.removesuffix(ESCAPE) + " "


class SegmentedElsewhere(TextPipeline):
    """BPE subwords whose codes we lack: they can be joined, but text cannot be cut into them."""

    def continues(self, token: str) -> bool:
        return token.endswith(CONTINUATION)
