"""A PO file's messages. They keep their lines as typed, which no library for PO does."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from unicode_segmentation_rs import gettext_wrap

from ...messages import NatlevError

_LINE = re.compile(r'(msgctxt|msgid_plural|msgid|msgstr(?:\[\d+\])?)?\s*(".*")[^"]*')
_ESCAPES = re.compile(r'(?:\\(?:[0-3]?[0-7]{1,2}|x[0-9A-Fa-f]{2}|[abfnrtv"\\]))+')
_ESCAPED = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
_WIDTH = 77
_BESIDE_THE_KEYWORD = 71


@dataclass
class Unit:
    comments: list[str] = field(default_factory=list)
    strings: dict[str, list[str]] = field(default_factory=dict)
    """Each keyword's quoted lines."""
    is_obsolete: bool = False

    def text(self, keyword: str) -> str:
        def as_text(escapes: re.Match[str]) -> str:
            as_bytes = escapes[0].encode().decode("unicode_escape").encode("latin-1", "replace")
            return as_bytes.decode(errors="replace")

        return _ESCAPES.sub(as_text, "".join(line[1:-1] for line in self.strings.get(keyword, ())))

    @property
    def sources(self) -> list[str]:
        return [self.text(name) for name in ("msgid", "msgid_plural") if name in self.strings]

    @property
    def forms(self) -> list[str]:
        return [self.text(name) for name in self.strings if name.startswith("msgstr")]

    @property
    def flags(self) -> list[str]:
        lines = (line[2:] for line in self.comments if line.startswith("#,"))
        return re.findall(r"[^,\s][^,]*?(?=\s*(?:,|$))", ",".join(lines))

    @property
    def is_header(self) -> bool:
        return self.sources == [""] and not (self.is_obsolete or "msgctxt" in self.strings)

    def set_forms(self, forms: Sequence[str]) -> None:
        self.strings = {name: own for name, own in self.strings.items() if "msgstr" not in name}
        if "msgid_plural" in self.strings:
            self.strings |= {f"msgstr[{n}]": _quoted(form) for n, form in enumerate(forms)}
        else:
            self.strings["msgstr"] = _quoted(forms[0])

    def set_fuzzy(self, is_fuzzy: bool) -> None:
        if is_fuzzy != ("fuzzy" in self.flags):
            flags = sorted(set(self.flags) ^ {"fuzzy"})
            self.comments = [line for line in self.comments if not line.startswith("#,")]
            self.comments += ["#, " + ", ".join(flags)] if flags else []

    def __str__(self) -> str:
        # gettext's order: a translator's comments, a programmer's, places, flags, the old source.
        lines = sorted(self.comments, key=lambda line: ".:,|".find(line[1:2] or " "))
        lines += [f"{name} " + "\n".join(own) for name, own in self.strings.items()]
        return "\n".join(lines) + "\n"


def _quoted(text: str) -> list[str]:
    lines = gettext_wrap(text.translate(_ESCAPED), _WIDTH)
    if len(lines) != 1 or len(lines[0]) > _BESIDE_THE_KEYWORD:
        lines = ["", *lines]
    return [f'"{line}"' for line in lines]


def pieces(lines: Iterable[str]) -> Iterator[list[str]]:
    """Each message's lines, with the comments before it and the empty lines after it."""
    piece = list[str]()
    is_complete = False
    for line in lines:
        start = line.lstrip().removeprefix("#~").lstrip()
        if is_complete and re.match(r"[#|]|msgctxt|msgid(?!_)", start):
            yield piece
            piece = []
            is_complete = False
        is_complete |= start.startswith("msgstr")
        piece.append(line)
    yield piece


def units(parts: Iterable[Sequence[str]], path: Path) -> Iterator[Unit]:
    """One for each of the `pieces`. That of the last may have nothing but comments."""
    number = 0
    for piece in parts:
        unit = Unit()
        strings = None
        for line in map(str.strip, piece):
            number += 1
            if line.startswith("#"):
                unit.comments.append(line)
                unit.is_obsolete |= bool(re.match(r"#~\s*msgstr", line))
            elif line:
                match = _LINE.fullmatch(line)
                if match and match[1] and match[1] not in unit.strings:
                    strings = unit.strings[match[1]] = []
                elif not match or match[1] or strings is None:
                    raise NatlevError(f"{path}: not a PO file: line {number} is {line[:80]!r}")
                strings.append(match[2])
        if unit.strings and not (unit.forms and "msgid" in unit.strings):
            raise NatlevError(f"{path}: not a PO file: the message before line {number + 1} is cut")
        yield unit
