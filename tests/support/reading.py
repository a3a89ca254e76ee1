"""What both tiers' test_reading.py share."""

import struct


def compiled(messages):
    texts = [text.encode() for side in zip(*messages, strict=True) for text in side]
    table = b""
    start = 28 + 8 * len(texts)
    for text in texts:
        table = table + struct.pack("<2I", len(text), start)
        start = start + len(text) + 1
    head = struct.pack("<7I", 0x950412DE, 0, len(messages), 28, 28 + 8 * len(messages), 0, 0)
    return head + table + b"".join(text + b"\0" for text in texts)


PAIRS = [("old dog", "Köter, alt"), ("cat", "Mieze")]
TBX = """<martif><text><body>
<termEntry><langSet xml:lang="en-US"><tig><term>old dog</term></tig></langSet>
<langSet xml:lang="de-AT"><tig><term>Hunderl</term></tig></langSet><langSet xml:lang="de">
<tig><term>Töle</term><termNote type="administrativeStatus">deprecatedTerm</termNote></tig>
<tig><term>Köter, alt</term></tig></langSet></termEntry>
<termEntry><langSet xml:lang="de"><tig><term>Mieze</term></tig></langSet>
<langSet xml:lang="en"><tig><term>cat</term></tig></langSet></termEntry></body></text></martif>"""
TMX = """<?xml version="1.0" encoding="UTF-16"?><!DOCTYPE tmx SYSTEM "tmx14.dtd"><tmx><body>
<tu><tuv xml:lang="EN-GB"><seg>old dog</seg></tuv><tuv xml:lang="de_DE">
<seg>Köter, alt</seg></tuv></tu>
<tu><tuv xml:lang="en"><seg>bird</seg></tuv><tuv xml:lang="fr"><seg>oiseau</seg></tuv></tu>
<tu><tuv lang="en"><seg>c<hi>at</hi></seg></tuv><tuv lang="de"><seg>Mieze</seg></tuv></tu>
</body></tmx>"""
PO = """msgid ""
msgstr "Content-Type: text/plain; charset=ISO-8859-1\\nLanguage: de_CH\\n"

msgid "old "
"dog"
msgstr "Köter, alt"

#, fuzzy
msgid "bird"
msgstr "Fisch"

msgid "mouse"
msgstr ""

msgid "cat"
msgstr "Mieze"

#~ msgid "king"
#~ msgstr "Kaiser"
"""
XLIFF = """<xliff version="2.0" srcLang="en" trgLang="de"><file><unit>
<segment><source>old dog</source>
<target>Köter, alt</target></segment><segment state="initial"><source>bird</source><target>Fisch
</target></segment><segment><source>cat</source><target>Mieze</target></segment></unit></file></xliff>"""
FILES = {
    "a.tsv": "old dog\tKöter, alt\n\ncat\tMieze\tnote\n".encode(),
    "a.csv": 'old dog,"Köter, alt"\r\ncat,Mieze\r\n'.encode("utf-8-sig"),
    "b.csv": "sep=;\nTerms;;\nID;German;English\n1;Köter, alt;old dog\n;;\n2;Mieze;cat\n".encode(),
    "a.txt": "Source\tTarget\r\nold dog\tKöter, alt\r\ncat\tMieze\r\n".encode("utf-16"),
    "a.tbx": TBX.encode(),
    "a.tmx": TMX.encode("utf-16"),
    "a.po": PO.encode("latin-1"),
    "a.mo": compiled([("", "Content-Type: text/plain; charset=UTF-8\n"), *PAIRS]),
    "a.xlf": XLIFF.encode(),
}
