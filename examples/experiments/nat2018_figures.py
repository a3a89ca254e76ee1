"""The experiments of Gu et al. (2018) that only decode. Run nat2018 or nat2018_ablations first."""

from collections.abc import Sequence

import numpy as np
from measuring import Run

from fairseq_natlev.backends.base import Encoding
from fairseq_natlev.batches import Floats
from fairseq_natlev.generators.base import Hypothesis, Request
from fairseq_natlev.generators.fertility import FertilityGenerator
from fairseq_natlev.symbols import LENGTH_OFFSET

_SAMPLES = (1, 2, 5, 10, 20, 50, 100)


class TrueLength(FertilityGenerator):
    """Uniform copy to the length of the reference, for one sentence at a time."""

    reference: Sequence[int]

    def decode(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[list[Hypothesis]]:
        self.surplus = len(self.reference) - len(requests[0].source)
        return super().decode(requests, encoding, trace)

    def choose_fertilities(self, logits: Floats) -> np.ndarray:
        return np.array([[self.surplus + LENGTH_OFFSET]])


def ablations(run: Run) -> None:
    """Table 2: BLEU against the references and the teacher's text, and with the true length."""
    taught = run.teacher(beam=1)(run.sources)
    rows = []
    for model in (name.removesuffix("-alone") for name in run.rows if name.endswith("-alone")):
        translator = run.load(model)
        lines = translator.translate(run.sources)
        row = {
            "Model": model,
            "BLEU": run.bleu(lines),
            "Against the teacher": run.bleu(lines, taught),
        }
        if translator.generator.backend.info.uniform_copy:
            row["With the true length"] = run.bleu(run.decode_knowing(model, TrueLength))
        else:
            average = translator.with_options(fertility_decoding="average")
            row["With average fertilities"] = run.bleu(average.translate(run.sources))
        rows.append(row)
    run.table("ablations", rows)


def main(arguments: Sequence[str] | None = None) -> None:
    run = Run(__doc__, arguments)
    ablations(run)
    model = "finetuned" if run.has("finetuned") else "fertility"
    run.analyze(model)
    npd = run.load(model, teacher=run.teacher_path, fertility_decoding="npd")
    scores = {n: run.bleu(npd.with_options(npd_samples=n).translate(run.sources)) for n in _SAMPLES}
    teacher = dict.fromkeys((_SAMPLES[0], _SAMPLES[-1]), run.rows["teacher"]["bleu"])
    run.plot(
        "npd", "NPD samples", "BLEU", {"NAT": scores, "Teacher, greedy": teacher}, xscale="log"
    )
    systems = {
        "Teacher, beam 4": run.teacher(beam=4),
        "Teacher, greedy": run.teacher(beam=1),
        "NAT, NPD 10": npd.translate,
        "NAT": run.load(model).translate,
    }
    curves = {name: run.by_length(times) for name, times in run.times(systems).items()}
    run.plot("latency", "source tokens", "ms at batch 1", curves)


if __name__ == "__main__":
    main()
