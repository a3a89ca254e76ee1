"""SentencePiece: learning a model, and cutting text with one."""

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import sentencepiece

from ..errors import NatlevError
from ..symbols import ATTACHES, DIGIT, STICKS_LEFT, STICKS_RIGHT
from .languages import is_unspaced, is_word_character
from .tokenizer import Tokenizer

_SPACE = "\u2581"
_BYTE = re.compile("<0x([0-9A-F]{2})>")
_MOST_TRAINING_LINES = 2_000_000


def read_model(path: Path) -> bytes:
    model = path.read_bytes()
    try:
        PieceTokenizer(model).encode("a")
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

    def __init__(self, model: bytes, lowercase: bool = False) -> None:
        self.lowercase = lowercase
        self._model = sentencepiece.SentencePieceProcessor(model_proto=model)

    def pieces(self) -> list[str]:
        """All that it can cut text into."""
        model = self._model
        numbers = (n for n in range(len(model)) if not (model.is_control(n) or model.is_unknown(n)))
        return [piece for piece in map(model.id_to_piece, numbers) if not re.search(r"\s", piece)]

    def encode(self, line: str) -> list[str]:
        return list(self._model.encode(line.lower() if self.lowercase else line, out_type=str))

    def segment(self, words: Iterable[str]) -> list[str]:
        return self.encode(" ".join(words))

    def join(self, tokens: Sequence[str]) -> str:
        # The library leaves the marks in a piece that only another side's model has.
        text = self._model.decode_pieces(list(tokens)).replace(_SPACE, " ").replace("\0", "")
        return " ".join(text.split())

    def spelling(self, token: str) -> str:
        if byte := _BYTE.fullmatch(token):
            return bytes.fromhex(byte[1]).decode("ascii", "ignore")
        return token.replace(_SPACE, " ")

    def joint(self, token: str) -> int:
        text = self.spelling(token) or "a"  # a byte of a character stays with its neighbours
        flags = STICKS_LEFT if is_word_character(text[0]) else 0
        flags |= STICKS_RIGHT if is_word_character(text[-1]) else 0
        flags |= DIGIT if text.isdecimal() else 0
        return flags if text[0] == " " or is_unspaced(text[0]) else flags | ATTACHES
