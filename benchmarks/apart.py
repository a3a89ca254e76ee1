"""A CTranslate2 translator in a process of its own.

With more threads in a process than cores, OpenMP puts waiting threads to sleep at once. Beside
torch's threads, that makes a two-thread CTranslate2 ten times slower at batch 1 than it really is.
"""

import multiprocessing
import weakref
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any


def _serve(pipe: Connection, args: tuple[Any, ...], options: dict[str, Any]) -> None:
    import ctranslate2

    translator = ctranslate2.Translator(*args, **options)
    pipe.send("loaded")
    while True:
        tokens, search = pipe.recv()
        pipe.send([result.hypotheses for result in translator.translate_batch(tokens, **search)])


class TranslatorApart:
    """Takes the arguments of `ctranslate2.Translator`."""

    def __init__(self, *args: Any, **options: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, args, options), daemon=True)
        process.start()
        theirs.close()  # so that its death is an error here, not a wait
        weakref.finalize(self, process.kill)
        self._pipe.recv()

    def translate_batch(self, tokens: list[list[str]], **search: Any) -> list[Any]:
        self._pipe.send((tokens, search))
        return [SimpleNamespace(hypotheses=found) for found in self._pipe.recv()]
