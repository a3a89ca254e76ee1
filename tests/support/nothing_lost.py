"""What both tiers' test_nothing_lost.py share."""

import pytest
from translate.storage import pypo

from fairseq_natlev import Translator

HEADER = 'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=UTF-8\\n"\n"Language: de\\n"\n'
EMPTY = '\nmsgid "The dog sees the cat."\nmsgstr ""\n'


@pytest.fixture
def model(raw_models):
    return raw_models["fertility"]


@pytest.fixture
def fill(model, tmp_path):
    """fill(name, content) gives the filled file's bytes, and what became of its messages."""

    def run(name, content, writes=None, **keywords):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        translator = Translator.load(model, **keywords)
        if writes:
            translator.plain.codec.decode = lambda item, _: writes(item.sentence.source)
        filled = translator.translate_file(path, path, overwrite=True)
        return path.read_bytes(), filled

    return run


def targets(content):
    return [unit.target for unit in pypo.pofile(content).units if not unit.isheader()]
