"""SentencePiece: learning a model, and cutting text with one."""

import functools
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import sentencepiece

from ..messages import NatlevError
from ..symbols import ATTACHES, DIGIT, JOINS_LEFT, JOINS_RIGHT
from .languages import is_unspaced, is_word_character
from .rare_letters import UNKNOWN, plain_letter
from .tokenizer import Tokenizer

_SPACE = "\u2581"
_BYTE = re.compile("<0x([0-9A-F]{2})>")
_MOST_TRAINING_LINES = 2_000_000


def read_model(path: Path) -> bytes:
    if not path.is_file():
        raise NatlevError(f"{path}: no such file")
    model = path.read_bytes()
    try:
        sentencepiece.SentencePieceProcessor(model_proto=model).encode("a")
    except RuntimeError:
        raise NatlevError(
            f"{path}: is not a SentencePiece model; that is the .model file, not the .vocab"
        ) from None
    return model


def learn_model(lines: Iterable[str], size: int) -> bytes:
    """Up to `size` pieces. Any character can be written, and each digit is a piece."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            model_type="bpe",
            byte_fallback=True,
            split_digits=True,
            normalization_rule_name="identity",  # NFKC would turn Chinese punctuation into ASCII
            input_sentence_size=_MOST_TRAINING_LINES,
            minloglevel=2,
        )
    except RuntimeError as error:
        needed = re.search(r"\d+ vs (\d+)", str(error))
        cause = f"this text needs at least {needed[1]}" if needed else str(error).strip()
        raise NatlevError(f"--sentencepiece-size {size}: {cause}") from None
    return model.getvalue()


class PieceTokenizer(Tokenizer):
    reads_raw_text = True

    def __init__(self, model: bytes, lowercase: bool = False, symbols: Sequence[str] = ()) -> None:
        """A letter that the model and the dictionary's `symbols` lack is read as a plain one."""
        self.lowercase = lowercase
        self._model = sentencepiece.SentencePieceProcessor(model_proto=model)
        has_bytes = self._model.piece_to_id("<0x00>") != self._model.unk_id()
        self._spells_everything = has_bytes or not symbols
        self._characters = set() if has_bytes else {s for s in symbols if len(s) == 1}
        self.lacks = functools.lru_cache(1 << 16)(self._lacks)

    def _lacks(self, character: str) -> bool:
        is_unknown = self._model.unk_id() in self._model.encode(character)
        return is_unknown and character not in self._characters

    def readable(self, text: str) -> str:
        if self._spells_everything or text.isascii():
            return text
        return text.translate({ord(c): plain_letter(c) for c in set(text) if self.lacks(c)})

    def unreadable(self, text: str) -> str:
        if self._spells_everything:
            return ""
        return "".join(c for c in set(text) if self.lacks(c) and plain_letter(c) == c)

    def pieces(self) -> list[str]:
        """All that it can cut text into."""
        model = self._model
        numbers = (n for n in range(len(model)) if not (model.is_control(n) or model.is_unknown(n)))
        return [piece for piece in map(model.id_to_piece, numbers) if not re.search(r"\s", piece)]

    def ids(self) -> dict[str, int]:
        return {self._model.id_to_piece(number): number for number in range(len(self._model))}

    def encode(self, line: str) -> list[str]:
        line = self.readable(line.lower() if self.lowercase else line)
        return list(self._model.encode(line, out_type=str))

    def segment(self, words: Iterable[str]) -> list[str]:
        return self.encode(" ".join(words))

    def join(self, tokens: Sequence[str]) -> str:
        # The library leaves the marks in a piece that only another side's model has.
        text = self._model.decode_pieces(list(tokens)).replace(_SPACE, " ")
        if UNKNOWN not in tokens:  # then it comes from bytes that make no character
            text = text.replace(UNKNOWN, "")
        return " ".join(text.replace("\0", "").split())

    def spelling(self, token: str) -> str:
        if byte := _BYTE.fullmatch(token):
            return bytes.fromhex(byte[1]).decode("ascii", "ignore")
        return token.replace(_SPACE, " ")

    def boundary(self, token: str) -> int:
        text = self.spelling(token) or "a"  # a byte of a character stays with its neighbours
        flags = JOINS_LEFT if is_word_character(text[0]) else 0
        flags |= JOINS_RIGHT if is_word_character(text[-1]) else 0
        flags |= DIGIT if text.isdecimal() else 0
        return flags if text[0] == " " or is_unspaced(text[0]) else flags | ATTACHES
