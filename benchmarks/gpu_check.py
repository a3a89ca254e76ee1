"""`make gpu-check`: everything that needs a GPU, and one report to paste into an issue."""

import argparse
import contextlib
import json
import logging
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from fairseq_natlev import Translator
from fairseq_natlev.convert.pretrained import Pretrained
from fairseq_natlev.corpus.align import align
from fairseq_natlev.corpus.prepare import PrepareSettings, prepare
from fairseq_natlev.corpus.toy import write_toy_corpus
from fairseq_natlev.edits import oracle_actions
from fairseq_natlev.edits.oracle import cuda_fault
from fairseq_natlev.export.model import ExportSettings, export
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.messages import NatlevError
from fairseq_natlev.recipes.timing import hardware
from fairseq_natlev.recipes.training import parse_event
from fairseq_natlev.symbols import BOS, EOS, PAD
from fairseq_natlev.tasks.workers import free_address
from fairseq_natlev.text.reader import read_texts
from fairseq_natlev.text.tables import as_markdown, table_of

from . import oracle, training, worker

KINDS = ("levenshtein", "fertility")
_TRAINING = """--user-dir fairseq_natlev --optimizer adam --lr 0.005 --lr-scheduler inverse_sqrt
    --warmup-updates 60 --max-tokens 600 --num-workers 0 --log-format json --no-epoch-checkpoints
    --save-interval 99 --validate-interval 99 --dropout 0 --fp16-init-scale 4 --amp-init-scale 4
    --encoder-embed-dim 64 --encoder-ffn-embed-dim 128 --encoder-layers 2 --decoder-embed-dim 64
    --decoder-ffn-embed-dim 128 --decoder-layers 2 --encoder-attention-heads 4
    --decoder-attention-heads 4 --distributed-world-size 1"""
# Mixed precision's valid loss may be this much above that of full precision.
_LOSS_MARGIN = 1.15
_T5 = "google-t5/t5-small"


class Skipped(Exception):
    """This machine lacks what a check needs."""


def expect(condition: object, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)


class Checks:
    """Each returns what it found, or raises. On a CPU they test only their own logic."""

    def __init__(self, work: Path, device: torch.device, updates: int = 300, t5: str = _T5) -> None:
        self.work = work
        self.device = device
        self.updates = updates
        self.t5 = t5
        self.on_gpu = device.type == "cuda"
        write_toy_corpus(work / "text", 3000)
        splits = (f"{work}/text/{split}" for split in ("train", "valid"))
        prepare(PrepareSettings("en", "de", work / "data", *splits, bpe_merges=300))  # type: ignore[arg-type, misc]
        self.data = DataFolder(work / "data")
        self.sources = read_texts([work / "text/test.en"])[0]
        align(self.data, threads=1)

    def all(self) -> dict[str, Callable[[], str]]:
        return {
            "the oracle against the CPU's": self.oracle,
            "LevT training and resuming": lambda: self.training("levenshtein"),
            "fertility training and resuming": lambda: self.training("fertility"),
            "decoding against the CPU's text": self.decoding,
            "a recipe, with distillation and CTC": self.recipe,
            "a T5 student": self.t5_student,
            "two workers": self.workers,
            "the oracle's speed": lambda: _table(oracle.measure(self.device)),
            "training speed": self.training_speed,
        }

    def oracle(self) -> str:
        expect(not self.on_gpu or cuda_fault(self.device) is None, "the CUDA oracle is off")
        generator = torch.Generator().manual_seed(0)
        lengths = torch.randint(0, 600, (2, 200), generator=generator).tolist()
        pairs = {
            "random": [
                [torch.randint(4, 12, (n,), generator=generator).tolist() for n in side]
                for side in lengths
            ]
        }
        targets = self.data.read("train")[1].block(0, 2000).sentences()
        pairs["toy"] = [targets[:1000], targets[1000:]]
        real = Path(os.environ.get("NATLEV_DATA", ""), "mlqe-pe")
        if real.is_dir():
            ids: dict[str, int] = {}
            texts = read_texts([real / "dev.mt", real / "dev.pe"])
            pairs["real post-edits"] = [
                [[ids.setdefault(w, len(ids) + 4) for w in line.split()] for line in side]
                for side in texts
            ]
        for name, sides in pairs.items():
            batches = [
                pad_sequence([torch.tensor([BOS, *row, EOS]) for row in side], True, PAD)
                for side in sides
            ]
            expected = oracle_actions(batches[0], batches[1])
            found = oracle_actions(batches[0].to(self.device), batches[1].to(self.device))
            same = (torch.equal(a, b.cpu()) for a, b in zip(expected, found, strict=True))
            expect(all(same), f"its labels differ on {name} pairs")
        return f"the same labels on {', '.join(pairs)}"

    def _train(self, kind: str, name: str, updates: int, *flags: str) -> tuple[float, str]:
        """The valid loss at the end, and the log."""
        model = f"--task natlev_{kind} --arch natlev_{kind}_tiny --criterion natlev_{kind}"
        command = [sys.executable, "-m", worker.__name__, str(self.data.path)]
        command += [*_TRAINING.split(), *model.split()]
        command += ["--device-id", str(self.device.index or 0)] if self.on_gpu else ["--cpu"]
        command += ["--save-dir", str(self.work / name), "--max-update", str(updates), *flags]
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=240
        )
        expect(done.returncode == 0, f"{name} failed:\n{done.stdout[-1500:]}")
        events = filter(None, map(parse_event, done.stdout.splitlines()))
        losses = [event["valid_loss"] for event in events if "valid_loss" in event]
        return losses[-1] if losses else math.nan, done.stdout  # only the first worker logs

    def _loss_in(self, kind: str, flag: str, resumes: bool) -> float:
        flags = flag.split()
        if resumes:
            self._train(kind, kind + flag, self.updates // 2, *flags)
        loss, log = self._train(kind, kind + flag, self.updates, *flags)
        expect(not resumes or "Loaded checkpoint" in log, f"{flag} did not resume")
        return loss

    def training(self, kind: str) -> str:
        mixed = ["--fp16", "--amp"] * self.on_gpu + ["--bf16-autocast"]
        with ThreadPoolExecutor() as pool:  # models this small leave a GPU mostly idle
            runs = {f: pool.submit(self._loss_in, kind, f, f == mixed[0]) for f in ["", *mixed]}
        losses = {flag or "float32": run.result() for flag, run in runs.items()}
        are_close = (losses[flag] < _LOSS_MARGIN * losses["float32"] for flag in mixed)
        expect(all(are_close), f"the valid losses differ: {losses}")
        return f"valid losses {json.dumps(losses)}"

    def _model(self, kind: str) -> Path:
        path = self.work / f"{kind}-model"
        if not path.exists():
            settings = ExportSettings({"search": True}, tune=False)
            export(self.data, [self.work / kind / "checkpoint_last.pt"], path, settings)
        return path

    def _equal_shares(self, model: Path) -> dict[str, float]:
        """How many lines are the CPU's, in each precision and batch size."""
        plain: dict[str, Any] = {"int8": False, "shortlist": False}
        expected = Translator.load(model, backend="onnx", **plain).translate(self.sources)
        shares = {}
        for fp16, least in [(False, 0.98), (True, 0.9)][: 1 + self.on_gpu]:
            translator = Translator.load(
                model, backend="torch", device=self.device, fp16=fp16, **plain
            )
            for batch_size in (64, 1):  # one sentence goes through CUDA graphs
                found = translator.translate(self.sources, batch_size=batch_size)
                name = f"{'fp16, ' * fp16}batch {batch_size}"
                shares[name] = statistics.fmean(map(str.__eq__, found, expected))
                expect(shares[name] >= least, f"too few lines of {model.name} are equal: {shares}")
        return shares

    def decoding(self) -> str:
        shares = {kind: self._equal_shares(self._model(kind)) for kind in KINDS}
        return f"shares of equal lines {json.dumps(shares)}"

    def _run(self, recipe: str, student: str, *settings: str) -> str:
        work = self.work / f"run-{recipe}"
        command = [sys.executable, "-m", "fairseq_natlev.cli", "run", recipe, f"--workdir={work}"]
        command += [f"--corpus={self.work / 'text'}", "--set", "training.workers=1", *settings]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        expect(done.returncode == 0, f"natlev run {recipe} failed:\n{done.stdout[-1500:]}")
        rows = json.loads((work / "results.json").read_bytes())["rows"]
        bleu = {row["system"]: round(row["bleu"], 1) for row in rows}
        expect(bleu[student] >= bleu["teacher"] / 2, f"the student learned too little: {bleu}")
        shares = self._equal_shares(work / "models" / student)
        return f"BLEU {json.dumps(bleu)}; shares of equal lines {json.dumps(shares)}"

    def recipe(self) -> str:
        updates = [f"{name}.updates={self.updates}" for name in ("teacher", "fertility", "ctc")]
        others = ("levenshtein.updates=0", "fertility.finetune_updates=0", "corpus.toy=false")
        return self._run("toy", "ctc", *updates, *others)

    def t5_student(self) -> str:
        try:
            Pretrained(self.t5)
        except NatlevError as error:
            raise Skipped(f"{error}; --t5 takes a folder") from None
        teacher = (f"teacher.path={self.t5}", "teacher.prompt=translate English to German:")
        size = ("corpus.max_pairs=1000", f"fertility.updates={self.updates // 2}")
        return self._run("t5", "fertility", *teacher, *size, "corpus.target=de")

    def _two_workers(self, kind: str, updates: int) -> str:
        """Returns the first one's log. They share a lone GPU over gloo, since NCCL refuses that."""
        gpus = torch.cuda.device_count() if self.on_gpu else 0
        flags = ["--distributed-world-size=2", "--distributed-no-spawn", "--eval-bleu"]
        flags += [f"--distributed-init-method={free_address()}", *["--fp16"] * self.on_gpu]
        flags += ["--distributed-backend", "nccl" if gpus > 1 else "gloo", "--optimizer=muon"]

        def run(rank: int) -> tuple[float, str]:
            place = f"--distributed-rank={rank}", f"--device-id={rank * (gpus > 1)}"
            return self._train(kind, f"{kind}-workers", updates, *flags, *place)

        with ThreadPoolExecutor() as pool:
            (loss, log), (_, other_log) = pool.map(run, range(2))
        expect("training on 2 devices" in log and math.isfinite(loss), f"{kind}: loss {loss}")
        first, second = (
            json.loads(text.partition(worker.MARK)[2].splitlines()[0]) for text in (log, other_log)
        )
        expect(first == second, f"{kind}: the workers differ: {first} and {second}")
        needs_kernel = self.on_gpu and kind == "levenshtein"
        expect(first["cuda_oracle"] == needs_kernel, "the workers did not use the CUDA oracle")
        return log

    def workers(self) -> str:
        def train_and_resume(kind: str) -> None:
            self._two_workers(kind, self.updates // 8 + 1)
            log = self._two_workers(kind, self.updates // 4 + 2)
            expect("Loaded checkpoint" in log, f"{kind} did not resume")

        with ThreadPoolExecutor() as pool:
            list(pool.map(train_and_resume, KINDS))
        return "both models train, validate and resume, with equal weights in both workers"

    def training_speed(self) -> str:
        size, tokens = ("base", 8192) if self.on_gpu else ("tiny", 100)
        found = training.trainings(self.data.path, size, self.device, tokens)
        return _table(training.measure(found, 5 if self.on_gpu else 1))


def run_checks(checks: Mapping[str, Callable[[], str]]) -> tuple[str, bool]:
    """The report, and whether nothing failed. One failure does not stop the rest."""
    sections = []
    passed = True
    for name, check in checks.items():
        print(f"checking {name}", file=sys.stderr)
        started = time.monotonic()
        try:
            verdict = "ok"
            details = check()
        except Skipped as reason:
            verdict = "skipped"
            details = str(reason)
        except Exception:
            verdict = "FAILED"
            details = f"```\n{traceback.format_exc(limit=-4)}```"
            passed = False
        sections.append(
            f"### {name}: {verdict} ({time.monotonic() - started:.0f} s)\n\n{details}\n"
        )
    return "\n".join(sections), passed


def _table(rows: list[dict[str, Any]]) -> str:
    return as_markdown(table_of({key: key for key in rows[0]}, rows))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument(
        "--device", type=torch.device, default="cuda", help="cpu tries the check itself"
    )
    parser.add_argument("--updates", type=int, default=300)
    parser.add_argument("--t5", default=_T5, help="its folder, on a machine with no network")
    args = parser.parse_args()
    if args.device.type == "cuda" and not torch.cuda.is_available():
        print("gpu-check: torch sees no GPU, so nothing was checked", file=sys.stderr)
        return 1
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as work, contextlib.redirect_stdout(sys.stderr):
        text, passed = run_checks(Checks(Path(work), args.device, args.updates, args.t5).all())
    machine = "; ".join(f"{name}: {value}" for name, value in hardware(args.device).items())
    print(
        f"## gpu-check on {args.device}: {'passed' if passed else 'FAILED'}\n\n{machine}\n\n{text}"
    )
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
