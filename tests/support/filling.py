"""What both tiers' test_filling.py share."""

from translate.storage import pypo

HEADER = r"""msgid ""
msgstr ""
"Content-Type: text/plain; charset=UTF-8\n"
"Language: de\n"
"Plural-Forms: nplurals=2; plural=(n != 1);\n"
"""
OPEN = r"""
msgctxt "verb"
msgid "Open"
msgstr ""

msgctxt "other"
msgid "Open"
msgstr ""

#, c-format
msgid "The dog sees %d cats.\n"
msgstr ""

#, c-format
msgid "The dog sees %d cat."
msgid_plural "The dog sees %d cats."
msgstr[0] ""
msgstr[1] ""

#, fuzzy
msgid "The king sees the cat."
msgstr "Der Kaiser sieht die Mieze."
"""


def units(path):
    return pypo.pofile.parsefile(str(path)).units
