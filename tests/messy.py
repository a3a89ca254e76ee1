"""One small text, as different programs save it."""

import gzip
import unicodedata

LINES = ["the king sees the naïve bird .", "the dogs can hear the mice now .", "the cat calls ."]
CLEAN = "".join(f"{line}\n" for line in LINES)

SAME = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "no final newline": CLEAN[:-1].encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "nfd": unicodedata.normalize("NFD", CLEAN).encode(),
    "spaces": "".join(f"  {line} \t\n" for line in LINES).encode(),
    "joined files with boms": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    **{
        f"inner {space!r}": CLEAN.replace("dogs can", f"dogs{space}can").encode()
        for space in "\t\xa0\u2028\x85\f\r"
    },
}
REFUSED = {encoding: CLEAN.encode(encoding) for encoding in ("latin-1", "utf-16-le", "utf-16-be")}
