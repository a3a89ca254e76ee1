"""A menu's accelerator, as in _Open or E&xit. The model reads the label without it."""

import re
from typing import NamedTuple

_MOST_WORDS = 8
_ACCELERATOR = re.compile(
    r"(?:(?<![^\s(])[_&]|(?<=[A-Za-z])&|(?<![^\s(])[A-Z][a-z]*_(?=[a-z]))(?=[^\W\d_]+(?![\w;=(]))"
)


class Accelerator(NamedTuple):
    mark: str
    letter: str

    def put_into(self, text: str, protected: str) -> str:
        """Before the same letter if it can be. `protected` is `text` with its spans blank."""
        if re.search(rf"{self.mark}\w", text):
            return text
        letter = re.escape(self.letter)
        for pattern in (rf"\b{letter}", letter, "[A-Za-z]", r"\w"):
            if found := re.search(pattern, protected, re.IGNORECASE):
                return text[: found.start()] + self.mark + text[found.start() :]
        return text


def take_accelerator(label: str) -> tuple[str, Accelerator | None]:
    if label.count("_") + label.count("&") != 1 or label.count(" ") >= _MOST_WORDS:
        return label, None
    found = _ACCELERATOR.search(label)
    # R&D has none. Beside code or an address, the mark may be a part of that.
    if found is None or re.search(r"\b[A-Z]+&[A-Z]+\b|[%{$`<@/]", label):
        return label, None
    end = found.end()
    return label[: end - 1] + label[end:], Accelerator(label[end - 1], label[end])
