"""A dictionary for which `--remove-bpe` gives text, whichever kind of subwords it holds."""

import re
from functools import cached_property
from typing import Any

from fairseq.data import Dictionary

_BYTES = re.compile("(?:<0x[0-9A-F]{2}>)+")


class TextDictionary(Dictionary):
    @cached_property
    def _holds_pieces(self) -> bool:
        return 10 * sum(symbol.startswith("\u2581") for symbol in self.symbols) > len(self)

    def string(self, tensor: Any, bpe_symbol: str | None = None, *args: Any, **kwargs: Any) -> str:
        if bpe_symbol not in ("subword_nmt", "@@ ", "sentencepiece") or not self._holds_pieces:
            return str(super().string(tensor, bpe_symbol, *args, **kwargs))
        return _BYTES.sub(_as_text, super().string(tensor, "sentencepiece", *args, **kwargs))


def _as_text(pieces: re.Match[str]) -> str:
    return bytes.fromhex(re.sub("<0x|>", "", pieces[0])).decode(errors="ignore")
