"""The experiments of Gu, Wang and Zhao (2019) that follow levt2019 or levt2019_ablations.

With --drafter, a model of the same languages, it also post-edits that model's translations.
"""

import statistics
from collections.abc import Sequence

import torch
from measuring import Run
from sacrebleu import corpus_ter

from fairseq_natlev import Translator
from fairseq_natlev.batches import Floats
from fairseq_natlev.edits.oracle import Actions, oracle_actions
from fairseq_natlev.generators.levenshtein import Canvas, LevenshteinGenerator
from fairseq_natlev.recipes.running import run_recipe
from fairseq_natlev.symbols import BOS, EOS


class OracleDeletions(LevenshteinGenerator):
    """The expert deletes, for one sentence at a time."""

    reference: Sequence[int]

    def expert(self, canvas: Canvas) -> Actions:
        target = [BOS, *self.reference, EOS]
        return oracle_actions(torch.tensor([canvas.tokens]), torch.tensor([target]))

    def choose_deletions(self, canvas: Canvas, logits: Floats) -> list[bool]:
        return self.expert(canvas).delete[0].tolist()


class OraclePlaceholders(OracleDeletions):
    """The expert also inserts the placeholders, so the model only fills them."""

    def choose_counts(self, canvas: Canvas, scores: Floats) -> list[int]:
        return self.expert(canvas).placeholders[0, : len(scores)].tolist()


def with_the_oracle(run: Run) -> None:
    outputs = {
        "Nothing": run.load("levenshtein").translate(run.sources),
        "Deletions": run.decode_knowing("levenshtein", OracleDeletions),
        "Deletions and placeholders": run.decode_knowing("levenshtein", OraclePlaceholders),
    }
    rows = [{"From the oracle": name, "BLEU": run.bleu(lines)} for name, lines in outputs.items()]
    run.table("oracle", rows)


def speed(run: Run) -> None:
    """Latency and iterations by length, and BLEU against speed for each early exit."""
    exits = sorted(path.name for path in run.work.glob("models/exit-*"))
    models = {name: run.load(name) for name in ("levenshtein", *exits)}
    systems = {"Teacher, beam 4": run.teacher(beam=4), "Teacher, greedy": run.teacher(beam=1)}
    systems |= {name: model.translate for name, model in models.items()}
    times = run.times(systems)
    curves = {name: run.by_length(times[name]) for name in systems if name not in exits}
    run.plot("latency", "source tokens", "ms at batch 1", curves)

    iterations = {row["most_tokens"]: row["iterations"] for row in run.analyze("levenshtein")}
    run.plot("iterations", "source tokens", "iterations", {"levenshtein": iterations})

    points = {}
    for name, system in systems.items():
        speed_up = statistics.fmean(times["Teacher, beam 4"]) / statistics.fmean(times[name])
        points[name] = {round(speed_up, 2): run.bleu(system(run.sources))}
    run.plot("early-exit", "speed-up at batch 1", "BLEU", points)


def post_editing(run: Run, drafter: Translator) -> None:
    """The translation model edits drafts as it is, and after training on drafts and references."""
    corpus = run.figures / "drafts"
    work = run.figures / "post-editing"
    corpus.mkdir(exist_ok=True)
    languages = run.data.source_lang, run.data.target_lang
    texts = {split: run.texts(split) for split in ("train", "valid")}
    texts["test"] = [run.sources, run.references]
    for split, sides in texts.items():
        sides.append(drafter.translate(sides[0]))
        for ending, lines in zip((*languages, "draft"), sides, strict=True):
            (corpus / f"{split}.{ending}").write_text("".join(f"{s}\n" for s in lines), "utf-8")
    settings = [f"corpus.source={languages[0]}", f"corpus.target={languages[1]}", *run.args.set]
    settings.append(f"corpus.vocabulary_from={run.work / 'models/levenshtein'}")
    run_recipe("levt2019_post_editing", corpus, work, settings)

    drafts = texts["test"][2]
    translator = run.load("levenshtein")
    editor = Translator.load(work / "models/editor", verify="never")
    afresh = editor.with_options(from_nothing=True)
    outputs = {
        "The drafts": drafts,
        "LevT, translating afresh": translator.translate(run.sources),
        "LevT as it is, editing": translator.translate(run.sources, drafts),
        "LevT fine-tuned, editing": editor.translate(run.sources, drafts),
        "LevT fine-tuned, translating afresh": afresh.translate(run.sources),
    }
    rows = []
    for name, lines in outputs.items():
        ter = corpus_ter(lines, [run.references]).score
        rows.append({"Text": name, "BLEU": run.bleu(lines), "TER": round(ter, 2)})
    run.table("post-editing", rows)


def main(arguments: Sequence[str] | None = None) -> None:
    run = Run(__doc__, arguments)
    with_the_oracle(run)
    speed(run)
    if run.args.drafter:
        post_editing(run, Translator.load(run.args.drafter, verify="never"))


if __name__ == "__main__":
    main()
