"""`natlev toy`: a toy English-German corpus from a small grammar, for demos and tests.

It has reordering (the verb comes second, or last after a modal), agreement (case, gender and
number), words that become two ("wakes" is "weckt ... auf") and words that become none ("does").
"""

import random
from pathlib import Path

from ..formats.destinations import new_folder
from ..messages import note

# English singular and plural, German singular and plural, gender.
_NOUNS = [
    ("dog", "dogs", "hund", "hunde", "m"),
    ("bird", "birds", "vogel", "vögel", "m"),
    ("teacher", "teachers", "lehrer", "lehrer", "m"),
    ("king", "kings", "könig", "könige", "m"),
    ("cat", "cats", "katze", "katzen", "f"),
    ("woman", "women", "frau", "frauen", "f"),
    ("mouse", "mice", "maus", "mäuse", "f"),
    ("child", "children", "kind", "kinder", "n"),
    ("horse", "horses", "pferd", "pferde", "n"),
    ("chicken", "chickens", "huhn", "hühner", "n"),
]
_ADJECTIVES = [("small", "klein"), ("old", "alt"), ("young", "jung"), ("clever", "klug")]
# English plain and third person, German infinitive and third person, separable particle.
_VERBS = [
    ("see", "sees", "sehen", "sieht", ""),
    ("find", "finds", "finden", "findet", ""),
    ("hear", "hears", "hören", "hört", ""),
    ("feed", "feeds", "füttern", "füttert", ""),
    ("wake", "wakes", "wecken", "weckt", "auf"),
    ("call", "calls", "rufen", "ruft", "an"),
]
_MODALS = [("can", "kann", "können"), ("must", "muss", "müssen")]
_TIMES = [("today", "heute"), ("now", "jetzt"), ("tonight", "heute abend")]
# By gender (p is the plural), in the nominative and the accusative.
_ARTICLES = {"m": ("der", "den"), "f": ("die", "die"), "n": ("das", "das"), "p": ("die", "die")}
_ENDINGS = {"m": ("e", "en"), "f": ("e", "e"), "n": ("e", "e"), "p": ("en", "en")}


def _noun_phrase(rng: random.Random, case: int) -> tuple[str, str, bool]:
    noun = rng.choice(_NOUNS)
    plural = rng.random() < 0.3
    gender = "p" if plural else noun[4]
    english = ""
    german = ""
    if rng.random() < 0.5:
        english, german = rng.choice(_ADJECTIVES)
        german += _ENDINGS[gender][case]
    article = _ARTICLES[gender][case]
    return f"the {english} {noun[plural]}", f"{article} {german} {noun[2 + plural]}", plural


def toy_pair(rng: random.Random) -> tuple[str, str]:
    subject, german_subject, plural = _noun_phrase(rng, case=0)
    thing, german_thing, _ = _noun_phrase(rng, case=1)
    plain, third, infinitive, german_third, particle = rng.choice(_VERBS)
    finite = infinitive if plural else german_third
    end = particle
    form = rng.choice(["plain", "negated", "modal"])
    if form == "modal":
        modal = rng.choice(_MODALS)
        verb = f"{modal[0]} {plain}"
        finite = modal[1 + plural]
        end = particle + infinitive
    elif form == "negated":
        verb = f"{'do' if plural else 'does'} not {plain}"
        end = f"nicht {particle}"
    else:
        verb = plain if plural else third
    time, german_time = rng.choice(_TIMES) if rng.random() < 0.4 else ("", "")
    start = f"{german_time} {finite} {german_subject}" if time else f"{german_subject} {finite}"
    english = f"{subject} {verb} {thing} {time} ."
    german = f"{start} {german_thing} {end} ."
    return " ".join(english.split()), " ".join(german.split())


def write_toy_corpus(destdir: Path, pairs: int, overwrite: bool = False) -> None:
    """`pairs` for training and 200 each for valid and test, all different."""
    rng = random.Random(1)
    corpus: dict[str, str] = {}
    while len(corpus) < pairs + 400:
        english, german = toy_pair(rng)
        corpus[english] = german
    rows = list(corpus.items())
    # Every toy corpus has the same first test line, which tells it from someone's own.
    test = destdir / "test.en"
    is_toy = test.is_file() and test.read_bytes().startswith(f"{rows[0][0]}\n".encode())
    ours = [f"{split}.{side}" for split in ("train", "valid", "test") for side in ("en", "de")]
    with new_folder(destdir, overwrite, "text", lambda name: is_toy and name in ours) as folder:
        for split, part in (("test", rows[:200]), ("valid", rows[200:400]), ("train", rows[400:])):
            for language, lines in zip(("en", "de"), zip(*part, strict=True), strict=True):
                (folder / f"{split}.{language}").write_text("\n".join(lines) + "\n", "utf-8")
    note(f"wrote a toy corpus of {pairs} training pairs to {destdir}")
