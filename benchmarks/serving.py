"""What each setting costs a sentence, and what starting and several processes cost."""

import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from fairseq_natlev import Translator
from fairseq_natlev.localization.glossary import Glossary
from fairseq_natlev.localization.spans import find_spans
from fairseq_natlev.recipes.timing import spread

from . import systems
from .decoding import MODELS, Corpus, Rows, times
from .systems import with_resources

# A small process starts the command, or its peak would count this one's memory too.
_PEAK_OF = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def overheads(corpus: Corpus, repeats: int) -> Rows:
    """At batch 1 in float32, on lines without spans or terms."""
    letters = random.Random(1)
    words = {"".join(letters.choices("qxzjkvw", k=12)) for _ in range(50_000)}
    glossary = Glossary((word, word) for word in words)
    plain = {"protect": False, "split_sentences": False}

    def load(**options: object) -> Translator:
        return corpus.load("One pass", int8=False, **options)

    found = {
        "everything": load(),
        "the search": load(search=False),
        "protection and splitting": load(**plain),
        "with glossary": with_resources(load(), glossary=glossary),
    }
    lines = spread([line for line in corpus.sources if not any(find_spans(line))], 50)
    taken = times({name: systems.ours(t) for name, t in found.items()}, lines, 1, 3 * repeats)
    pairs = [(name, "everything", name) for name in ("the search", "protection and splitting")]
    pairs.append(("a glossary of 50,000 terms", "with glossary", "everything"))
    return [
        {"setting": name, "adds_per_cent": round(100 * _ratio(taken[on], taken[off]) - 100, 1)}
        for name, on, off in pairs
    ]


def _ratio(first: list[float], second: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(first, second, strict=True))


def _command(model: Path, text: Path, *flags: str) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    command = ["natlev", "translate", str(model), "--input", str(text), "--threads", "1", *flags]
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", _PEAK_OF, *command], capture_output=True, check=True
    )
    return time.perf_counter() - started, int(done.stdout) / 1024


def commands(corpus: Corpus, scratch: Path, copies: int = 8) -> Rows:
    one = scratch / "one"
    many = scratch / "many"
    one.write_text(corpus.sources[0] + "\n", "utf-8")
    many.write_text("".join(f"{line}\n" for line in corpus.sources) * copies, "utf-8")
    model = corpus.work / MODELS["One pass"]
    runs = {"one line": sorted(_command(model, one) for _ in range(5))[2]}
    for workers in range(1, min(2, len(os.sched_getaffinity(0))) + 1):
        name = f"{copies * len(corpus.sources)} lines, --workers {workers}"
        runs[name] = _command(model, many, "--workers", str(workers))
    return [
        {"input": n, "seconds": round(s, 2), "peak_mb": round(mb)} for n, (s, mb) in runs.items()
    ]
