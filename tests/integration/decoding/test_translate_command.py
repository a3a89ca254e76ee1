import os
import pty
import resource
import signal
import subprocess
from html.parser import HTMLParser

import pytest
from commands import (
    BIN,
    ROOT,
    assert_refused,
    generate,
    interactive,
    natlev,
    prepare,
    spawn,
    text_of,
    train,
    write,
)
from messy import LINES, REFUSED, SAME

from fairseq_natlev import Translator


@pytest.fixture(scope="module")
def model(exported):
    return exported("levenshtein")


@pytest.fixture(scope="module")
def expected(model):
    return Translator.load(model).translate(LINES)


def test_messy_input_from_standard_input(model, expected):
    for name in ("bom", "cr", "gzip of utf-16", "nfd", "inner '\\r'", "inner '\\u2028'"):
        assert natlev("translate", model, stdin=SAME[name]).lines == expected


def test_messy_drafts_and_terms(model, tmp_path):
    (tmp_path / "source").write_bytes(SAME["no final newline"])
    (tmp_path / "drafts").write_bytes(SAME["utf-16"])
    (tmp_path / "terms").write_bytes("\ufeffnai\u0308ve\t bird \r\n\r\n\t\r\n".encode())
    files = [part for name in ("drafts", "terms") for part in (f"--{name}", tmp_path / name)]
    assert (
        natlev("translate", model, "--input", tmp_path / "source", *files, "--keep-bias", 99).lines
        == LINES
    )


def test_refusals_come_before_any_output(model, expected, tmp_path):
    late = SAME["clean"] * 2000 + REFUSED["latin-1"]
    assert_refused(
        natlev("translate", model, stdin=late, check=False),
        "standard input, line 6001",
        "--encoding",
    )
    assert (
        natlev("translate", model, "--encoding", "latin-1", stdin=REFUSED["latin-1"]).lines
        == expected
    )
    for side in ("--drafts", "--terms"):
        short = write(tmp_path / "short", LINES[:2])
        page = ("--html", tmp_path / "page")
        result = natlev("translate", model, side, short, *page, stdin=SAME["clean"], check=False)
        assert_refused(result, "standard input has 3", "short has 2")
        assert [path.name for path in tmp_path.iterdir()] == ["short"]
    assert_refused(natlev("translate", tmp_path, check=False), "natlev export")
    assert_refused(natlev("translate", model, "--batch-size", 0, check=False), "--batch-size")


AWKWARD = [LINES[0], "", "the dog " * 600, "the <pad> dog </s> <s> @@ |||", LINES[1]]


def test_empty_and_overlong_lines_keep_their_place(exported, kind):
    result = natlev("translate", exported(kind), stdin=text_of(AWKWARD))
    first, second = Translator.load(exported(kind)).translate(LINES[:2])
    assert [result.lines[i] for i in (0, 1, 4)] == [first, "", second]
    assert "hund" in result.lines[2]
    assert "translated in parts (1)" in result.err
    assert interactive(exported(kind), kind, AWKWARD).best[:3] == [first, "", ""]


def test_fairseq_keeps_every_line_of_valid_and_test(data, tmp_path, kind):
    for split in ("train", "valid", "test"):
        write(tmp_path / f"{split}.en", [*AWKWARD, LINES[2], LINES[2]])
        write(
            tmp_path / f"{split}.de", ["hund", "hund", "hund", "hund", "hund", "", "hund " * 1100]
        )
    prepare(
        tmp_path,
        tmp_path / "data",
        "--srcdict",
        data / "dict.en.txt",
        "--bpe-codes",
        data / "codes",
    )
    natlev("align", tmp_path / "data")
    train(tmp_path / "data", kind, tmp_path, 1, "--eval-bleu", "--batch-size-valid", 2)
    result = generate(tmp_path / "data", kind, tmp_path / "checkpoint_last.pt", "--max-tokens", 500)
    assert len(result.best) == 7
    assert result.best[1:3] == ["", ""]
    assert "line 3: too long" in result.log


def test_a_100_mb_line_under_a_2_gb_cap(model, expected, tmp_path):
    with (tmp_path / "huge.en").open("w") as stream:
        stream.writelines([LINES[0], "\n", *["the dog " * 125_000] * 100, "\n", LINES[1], "\n"])
    write(tmp_path / "huge.de", LINES)
    capped = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))}
    flags = ("--device", "cpu", "--input", tmp_path / "huge.en")
    result = spawn("natlev", "translate", model, *flags, check=False, **capped)
    assert_refused(result, "line 2", one_line=False)
    assert result.lines == [expected[0], "", expected[1]]
    command = [
        "natlev",
        "prepare",
        "-s",
        "en",
        "-t",
        "de",
        "--trainpref",
        tmp_path / "huge",
        "--destdir",
    ]
    assert "dropped 1 overlong" in spawn(*command, tmp_path / "a", **capped).err
    result = spawn(
        *command, tmp_path / "b", "--validpref", tmp_path / "huge", check=False, **capped
    )
    assert_refused(result, "huge.en, line 2", "100,000 characters")


@pytest.mark.parametrize("ending", ["interrupt", "closed pipe"])
def test_a_pipe_is_answered_line_by_line_and_ends_quietly(model, expected, ending):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [BIN / "natlev", "translate", model],
        bufsize=0,
        **pipes,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # background jobs ignore it
    ) as process:
        for line, answer in zip(LINES, expected, strict=True):
            process.stdin.write(f"{line}\n".encode())
            assert process.stdout.readline().decode() == f"{answer}\n"
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            process.stdin.write(b"the dog\n")
        assert process.wait() == (130 if ending == "interrupt" else 141)
        assert process.stderr.read() == b""


def test_trace_marks_edits_and_the_summary_counts_limits(
    exported, model, sources, references, tmp_path
):
    drafts = ("--drafts", write(tmp_path / "drafts", [f"hund {line[:15]}" for line in references]))
    result = natlev("translate", model, *drafts, "--trace", "--max-iter", 0, stdin=text_of(sources))
    assert len(result.lines) == len(sources)
    assert all(
        part in result.err
        for part in ("source 40", "1 delete", "[-", "1 insert", "[_]", "1 fill", "{+")
    )
    stopped = result.err.count("review       the iteration limit was hit")
    assert f"the iteration limit was hit ({stopped})" in result.err
    assert "\x1b" not in result.err
    result = natlev("translate", exported("fertility"), "--trace", stdin="the dog \x1b[2J\n")
    assert "1 fertility  the:" in result.err
    assert "\x1b" not in result.err


def test_trace_is_coloured_on_a_terminal(model):
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    command = [BIN / "natlev", "translate", model, "--trace"]
    subprocess.run(
        command,
        input=b"the dog\n",
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        env=environment,
        check=True,
    )
    assert b"\x1b[32m{+" in os.read(ours, 1 << 16)


def test_the_page_holds_users_text_as_text(exported, kind, tmp_path):
    line = '<script>alert("x")</script> & <img src=x> the dog'
    page = tmp_path / "page.html"
    tags = set()
    text = []
    drafts = ["--drafts", write(tmp_path / "drafts", [line])] * (kind == "levenshtein")
    natlev("translate", exported(kind), *drafts, "--html", page, stdin=line)
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.handle_data = text.append
    parser.feed(page.read_text())
    assert line in text
    allowed = "html meta title style h1 p section table tr th td del ins mark sub"
    assert tags <= set(allowed.split())
    assert_refused(natlev("translate", exported(kind), "--html", page, check=False), "--overwrite")


def test_raw_text_is_tokenised_and_detokenised(tmp_path):
    english = ['He said: "Hello, world!"', "It's (very) late."]
    german = ["Er sagte: Hallo, Welt!", "Es ist (sehr) spät."]
    for split in ("train", "valid"):
        write(tmp_path / f"{split}.en", english * 200)
        write(tmp_path / f"{split}.de", german * 200)
    prepare(tmp_path, tmp_path / "data", "--tokenizer", "moses", "--bpe-merges", 99)
    assert "\n, " in (tmp_path / "data/dict.de.txt").read_text()
    # At a rate that stays high, what the last update leaves depends on the CPU's rounding.
    schedule = ("--lr-scheduler", "polynomial_decay", "--total-num-update", 250)
    train(tmp_path / "data", "levenshtein", tmp_path, 250, *schedule, "--batch-size", 16)
    natlev(
        "export",
        tmp_path / "data",
        "--path",
        tmp_path / "checkpoint_last.pt",
        "--destdir",
        tmp_path / "m",
        "--no-tune",
    )
    assert natlev("translate", tmp_path / "m", stdin=text_of(english)).lines == german
    assert "C++" in Translator.load(tmp_path / "m").translate(english[:1], terms=[["C++"]])[0]


def test_real_raw_text_goes_in(real_data, tmp_path):
    raw = real_data / "multi30k/raw"
    text = ("-s", "en", "-t", "de", "--trainpref", raw / "valid", "--testpref", raw / "test")
    result = natlev(
        "prepare",
        *text,
        "--tokenizer",
        "moses",
        "--bpe-merges",
        500,
        "--destdir",
        tmp_path / "data",
    )
    assert "train: 1014 pairs" in result.err
    assert "test: 1000 pairs" in result.err


def test_the_page_shows_words_and_blanks_and_no_raw_pieces(tmp_path):
    for version, model, line in (("v3", "t5-model", "The dog."), ("v4", "model", "the catking .")):
        page = tmp_path / f"{version}.html"
        flags = ("--html", page, "--verify", "never", "--no-search", "--eos-penalty", -3)
        natlev("translate", ROOT / "tests/frozen" / version / model, *flags, stdin=line)
        rows = page.read_text().split("</p>")[1]
        assert not any(raw in rows for raw in ("▁", "@@", "unk"))
        assert "·" in rows
