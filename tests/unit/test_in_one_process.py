"""Every package once, with no child process: the backbone of `make test-quick`."""

import torch
from commands import ROOT, lines_of, training_flags, unpack_run, write
from fairseq import options, tasks

from fairseq_natlev.cli import main

FROZEN = ROOT / "tests/frozen"


def in_process(*arguments):
    assert main(list(map(str, arguments))) == 0


def test_from_text_to_a_falling_loss(kind, tmp_path):
    text, data, distilled = (tmp_path / name for name in ("text", "data", "distilled"))
    in_process("toy", "--destdir", text, "--pairs", 30)
    in_process("prepare", "-s", "en", "-t", "de", "--trainpref", text / "train", "--destdir", data)
    in_process("distill", data, "--translations", text / "train.de", "--destdir", distilled)
    in_process("align", distilled)
    flags = list(map(str, training_flags(distilled, kind, tmp_path, 1)))
    args = options.parse_args_and_arch(options.get_training_parser(), flags)
    task = tasks.setup_task(args)
    model = task.build_model(args)
    criterion = task.build_criterion(args)
    task.load_dataset("train")
    batch = task.dataset("train").collater([task.dataset("train")[n] for n in range(8)])
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    losses = []
    for _ in range(12):
        optimizer.zero_grad()
        losses.append(criterion(model, batch)[0])
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.7 * losses[0]


def test_from_a_checkpoint_to_text(kind, tmp_path):
    sample = FROZEN / "v3"
    model = tmp_path / "model"
    checkpoint = ("--path", sample / f"{kind}.pt")
    in_process("export", sample / "data", *checkpoint, "--no-tune", "--destdir", model)
    in_process("translate", model, "--input", sample / "input.en", "--output", tmp_path / "out")
    assert lines_of(tmp_path / "out") == lines_of(sample / f"{kind}.expected.de")
    sources = write(tmp_path / "in.po", ['msgid "the dog ."', 'msgstr ""'])
    in_process("translate", model, "--input", sources, "--output", tmp_path / "out.po")
    assert "#, fuzzy" in lines_of(tmp_path / "out.po")


def test_a_recipe_tunes_again_for_new_settings(tmp_path, monkeypatch):
    unpack_run("v3", tmp_path)
    monkeypatch.chdir(tmp_path)
    folders = ("--corpus", "corpus", "--workdir", "work")
    in_process("run", "recipe.toml", *folders, "--set", "ctc.decoding=--max-len-b 2")
    assert max(len(line.split()) for line in lines_of(tmp_path / "work/output/ctc.txt")) <= 2
