"""What `from_pretrained` returns for an exported model."""

from typing import Any

from ..translator.translator import Translator


class HubTranslator(Translator):
    """A `Translator` that also answers the calls that people make on fairseq's hub models."""

    @property
    def models(self) -> Any:
        return self.generator.models

    def eval(self) -> "HubTranslator":
        return self

    def translate(self, sentences: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sentences, str):
            return super().translate([sentences], *args, **kwargs)[0]
        return super().translate(sentences, *args, **kwargs)
