"""Students of t5-small at each setting of --verify, beside their teacher and their rival."""

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import ctranslate2
import torch
from sacrebleu.metrics import BLEU, CHRF

from fairseq_natlev import Translator
from fairseq_natlev.backends.onnx import OnnxBackend
from fairseq_natlev.convert.pretrained import Pretrained
from fairseq_natlev.distillation.ctranslate2 import converted_hub_model
from fairseq_natlev.distillation.teachers import TeacherOptions
from fairseq_natlev.distillation.tokens import HubTokens
from fairseq_natlev.export.model import ExportSettings, export
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.formats.model_folder import MODEL_FILE, ModelFolder
from fairseq_natlev.messages import note
from fairseq_natlev.recipes.timing import hardware, spread
from fairseq_natlev.text.rare_letters import UNKNOWN, Speller
from fairseq_natlev.text.reader import read_texts

from . import systems
from .decoding import Rows, timed_rows

TESTS = {
    "europarl": "europarl/test.{}.gz",
    "everyday": "varied/everyday.{}",
    "health": "varied/health.{}",
}
_PROMPT = "translate English to French:"
_TIMED_TESTS = ("europarl", "everyday")
_ONE_BY_ONE = 30


def teacher(name: str, real_text: Sequence[str], vmap: str, threads: int) -> systems.System:
    """Greedy. It gets its rare letters back as in distillation, which only helps its scores."""
    tokens = HubTokens(name, ("en", "fr"), TeacherOptions(prompt=_PROMPT))
    # The rival has learned to do without the prompt.
    skipped = len(tokens.encode("")) - 1 if vmap else 0
    speller = Speller(tokens.lacks, real_text)
    speller.restore(UNKNOWN, "")  # reads the real text now, and not while it is timed
    with converted_hub_model(name) as folder:
        (folder / "vmap.txt").write_text(vmap, "utf-8")
        model = ctranslate2.Translator(str(folder), compute_type="int8", intra_threads=threads)

    def translate(lines: Sequence[str], batch_size: int) -> list[str]:
        texts = []
        for start in range(0, len(lines), batch_size):
            sources = [tokens.encode(line)[skipped:] for line in lines[start : start + batch_size]]
            found = model.translate_batch(
                sources,
                beam_size=1,
                batch_type="tokens",
                max_batch_size=OnnxBackend.tokens_at_once,
                use_vmap=bool(vmap),
            )
            texts += [tokens.join(result.hypotheses[0]) for result in found]
        pairs = zip(texts, lines, strict=True)
        return [speller.restore(text, line) or text.replace(UNKNOWN, "") for text, line in pairs]

    return translate


def with_the_rival(work: Path, student: Path, rival: Path, destination: Path) -> Path:
    """Our runtime runs an autoregressive model only as a student's teacher."""
    network = Pretrained.network
    data = DataFolder(work / "distilled")
    settings = ExportSettings(teacher=rival)
    with mock.patch.object(Pretrained, "network", lambda self, data, _: network(self, data)):
        export(data, [student / MODEL_FILE], destination, settings)
    return destination


def megabytes(model: Path) -> float:
    """What int8 needs."""
    files = (path for path in model.rglob("*") if path.is_file())
    needed = (path for path in files if path.suffix != ".pt" and "float32" not in path.name)
    return round(sum(path.stat().st_size for path in needed) / 1e6, 1)


class Contest:
    """The last of the students is the fastest, and is the one that the rival is pruned like."""

    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args = args
        fastest = args.work / "models" / args.students[-1]
        self.models = {name: args.work / "models" / name for name in args.students}
        self.models |= {"editor": args.editor} if args.editor else {}
        self.ours: dict[str, Translator] = {}
        for name, model in self.models.items():
            loaded = Translator.load(model, threads=1)
            for mode in ("never", "doubtful", "always"):
                self.ours[f"{name}, {mode}"] = loaded.with_options(verify=mode)
        alone = scratch / "alone"
        folder = ModelFolder(fastest)
        export(folder, [fastest / MODEL_FILE], alone, ExportSettings(teacher=False))
        self.models["no teacher"] = alone
        self.ours["no teacher"] = Translator.load(alone, threads=1)
        self.ours["teacher, our runtime"] = systems.without_drafts(
            self.models[args.students[0]], threads=1
        )
        self.theirs = {"teacher, CTranslate2": (args.teacher, "")}
        if args.rival is not None:
            carrier = with_the_rival(args.work, fastest, args.rival, scratch / "rival")
            self.ours["rival, our runtime"] = systems.without_drafts(carrier, threads=1)
            vmap = systems.vocabulary_map(folder.tables, folder)
            self.theirs["rival, CTranslate2"] = str(args.rival), vmap
        self.real_text = read_texts([args.data / "europarl/train.fr.gz"])[0]
        self.systems = {label: self.in_ctranslate2(label, threads=1) for label in self.theirs}
        self.systems |= {label: systems.ours(found) for label, found in self.ours.items()}

    def in_ctranslate2(self, label: str, threads: int) -> systems.System:
        name, vmap = self.theirs[label]
        return teacher(name, self.real_text, vmap, threads)

    def texts(self, test: str) -> list[list[str]]:
        return read_texts([self.args.data / TESTS[test].format(side) for side in ("en", "fr")])

    def with_two_threads(self) -> Rows:
        """One system at a time, since the waiting threads of one would slow another."""
        rows = []
        for label in self.theirs:
            rows += self._beside_one_thread(label, self.in_ctranslate2(label, threads=2))
        for name in self.args.students:
            loaded = Translator.load(self.models[name], threads=2, verify="never")
            rows += self._beside_one_thread(f"{name}, never", systems.ours(loaded))
        return rows

    def _beside_one_thread(self, label: str, doubled: systems.System) -> Rows:
        pair = {label: self.systems[label], f"{label}, 2 threads": doubled}
        return timed_rows(pair, self.texts("europarl")[0], self.args.repeats, {1: _ONE_BY_ONE})

    def times(self, test: str) -> Rows:
        counts = {1: _ONE_BY_ONE, 128: 128} if test == "europarl" else {1: _ONE_BY_ONE}
        return timed_rows(self.systems, self.texts(test)[0], self.args.repeats, counts)

    def scores(self, test: str, label: str) -> dict[str, float]:
        (sources, references) = self.texts(test)
        row = {}
        if translator := self.ours.get(label):
            results = translator.translate_detailed(sources, batch_size=128, steps=False)
            lines = [result.text for result in results]
            row["verified"] = round(fmean(result.verified for result in results), 3)
            if test == "europarl":
                row["passes"] = systems.passes(translator, spread(sources, _ONE_BY_ONE))
        else:
            lines = self.systems[label](sources, 128)
        for name, metric in (("bleu", BLEU()), ("chrf", CHRF())):
            row[name] = round(metric.corpus_score(lines, [references]).score, 2)
        return row


def measure(contest: Contest) -> dict[str, Any]:
    tests = {test: contest.times(test) for test in _TIMED_TESTS}
    threads = contest.with_two_threads()
    note("the timings are done, and the scores need no idle machine")
    for test in TESTS:
        for row in tests.setdefault(test, [{"system": label} for label in contest.systems]):
            row |= contest.scores(test, row["system"])
    sizes = {name: megabytes(model) for name, model in contest.models.items()}
    return {"tests": tests, "threads": threads, "megabytes": sizes}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretrained", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that NATLEV_DATA names")
    parser.add_argument("work", type=Path, help="the recipe's work folder")
    parser.add_argument("--students", nargs="+", default=["fertility", "shallow", "pruned"])
    parser.add_argument("--editor", type=Path, help="from the recipe post_edit")
    parser.add_argument("--teacher", default="google-t5/t5-small")
    parser.add_argument("--rival", type=Path, help="from benchmarks.t5_baseline")
    parser.add_argument("--repeats", type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        found = measure(Contest(parser.parse_args(arguments), Path(scratch)))
    print(json.dumps({"hardware": hardware(torch.device("cpu")), **found}, indent=1))


if __name__ == "__main__":
    main()
