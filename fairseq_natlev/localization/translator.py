"""The Python interface. It cuts text into segments for the plain translator, and finishes them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..formats.destinations import check_apart, new_file, writing
from ..formats.model_folder import DRAFTER, Paths, check_same_pair, open_ensemble
from ..messages import NatlevError
from ..options import FOR_A_DRAFTER, OPTIONS, DecodingOptions, Use, check_given, for_decoding
from ..registration import import_plugin
from ..results import Translation
from ..text.rare_letters import with_names_as_typed
from ..text.reader import LONE_SURROGATE
from ..translator import loading
from ..translator.codec import Sentence
from ..translator.plain import Links, PlainTranslator
from .finishing import Finisher
from .masking import Masked, Masker
from .resources import Files, Resources
from .segmenter import Segmenter
from .segments import Given, Segment, prior_of
from .spans import find_spans

if TYPE_CHECKING:
    from .filling import Filled

logger = logging.getLogger(__name__)

Terms = Sequence[Sequence[str] | None]


class Translator:
    """Translates with a folder from `natlev export`. Make one with `Translator.load`.

    Threads can share one. A pickle of one holds its arguments, and loads the model again.
    """

    def __init__(
        self,
        plain: PlainTranslator,
        drafter: "Translator | None" = None,
        resources: Resources | None = None,
    ) -> None:
        self.plain = plain
        self.folder = folder = plain.folder
        self.generator = generator = plain.generator
        self.options = options = plain.options
        self.drafter = drafter
        self.resources = resources or Resources()
        self.glossary = self.resources.glossary
        self.memory = self.resources.memory
        letter = "X" if folder.manifest.has_a_pretrained_decoder else ""
        masker = Masker(dict(folder.manifest.familiar_spans), options.protect_pattern, letter)
        self._finisher = Finisher(folder, options, generator.backend.info)
        parts = masker, self._finisher, self.glossary, self.memory
        self._segmenter = Segmenter(folder, generator, options, *parts)
        self._arguments = dict[str, Any]()
        if drafter is not None:
            if self.kind != "levenshtein":
                raise NatlevError("--draft-model needs a Levenshtein model to edit the drafts")
            check_same_pair(folder, drafter.folder)

    @classmethod
    def load(
        cls,
        model: Paths,
        *,
        device: Any = None,
        fp16: bool = False,
        teacher: str | Path | None = None,
        draft_model: "str | Path | Translator | bool | None" = None,
        backend: str = "auto",
        threads: int | None = None,
        glossary: Files | Mapping[str, str] = None,
        memory: Files = None,
        columns: str | Sequence[str] | None = None,
        encoding: str | None = None,
        user_dir: str | Path | None = None,
        stored: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> "Translator":
        """`model` is a folder, or for an ensemble a list of them or `A:B`.

        `teacher` is a fairseq checkpoint that ranks the candidates. `draft_model` writes the drafts
        that this model edits, and gets the options that are only for fertility models; False turns
        off one that the model carries. `options` are the fields of `DecodingOptions`, and override
        those that the model stores, or `stored` in their place. The other keywords are flags of
        `natlev translate`.

        Raises NatlevError for a damaged model, a bad file, or an option that would have no effect.
        """
        if user_dir is not None:
            import_plugin(user_dir)
        folders = open_ensemble(model)
        folder = folders[0]
        runtime = loading.Runtime(backend, device, fp16, threads)
        arguments = {
            "model": [member.path.resolve() for member in folders],
            "teacher": teacher,
            "draft_model": draft_model,
            "glossary": glossary,
            "memory": memory,
            "columns": columns,
            "encoding": encoding,
            "user_dir": user_dir,
            **vars(runtime),
        }
        if draft_model is None and folder.manifest.drafter:
            draft_model = folder.path / DRAFTER
        theirs = {}
        if isinstance(draft_model, str | Path):
            theirs = {name: options.pop(name) for name in FOR_A_DRAFTER & set(options)}
            theirs |= {name: False for name in ("search", "protect") if options.get(name) is False}
        stored = folder.manifest.decoding if stored is None else stored
        decoding = for_decoding(runtime.usable(stored), options)
        arguments |= options | theirs | {"stored": decoding.changed()}
        networks = loading.load_networks(folders, decoding, runtime, teacher)
        plain = PlainTranslator(folder, networks, decoding)
        if isinstance(draft_model, str | Path):
            theirs |= {"int8": decoding.int8, "split_sentences": False}
            if theirs.get("fertility_decoding") == "npd":
                theirs |= {"teacher": teacher, "seed": decoding.seed}
            draft_model = Translator.load(draft_model, **vars(runtime), **theirs)
        resources = Resources.read(glossary, memory, folder.languages, encoding, columns)
        drafter = draft_model if isinstance(draft_model, Translator) else None
        translator = cls(plain, drafter, resources)
        check_given(options, translator.use)
        translator._arguments = arguments
        return translator

    def with_options(self, options: DecodingOptions | None = None, **changes: Any) -> "Translator":
        """Another that shares this one's loaded networks, and so their precision.

        `changes` go on top of its options, or on top of `options`, which replaces them all.
        """
        if changes.get("int8", self.options.int8) != self.options.int8:
            raise NatlevError("int8 is chosen when a model is loaded")
        plain = self.plain.with_options(options, **changes)
        other = type(self)(plain, self.drafter, self.resources)
        check_given(changes, other.use)
        if self._arguments:
            replaced = OPTIONS.keys() - (FOR_A_DRAFTER if self.drafter else set())
            kept = {name: value for name, value in self._arguments.items() if name not in replaced}
            other._arguments = kept | {"stored": other.options.changed()}
        return other

    def remembering(self) -> "Translator":
        """Another that keeps every pass, for decoding the same lines with many options."""
        drafter = self.drafter and self.drafter.remembering()
        other = type(self)(self.plain.remembering(), drafter, self.resources)
        other._arguments = self._arguments
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._arguments:
            raise TypeError("only a Translator from Translator.load can be pickled")
        return _load_again, (type(self), self._arguments, self.folder.manifest.checksums)

    def translate(
        self,
        sentences: Sequence[str],
        drafts: Sequence[str | None] | None = None,
        terms: Terms | None = None,
        batch_size: int = 64,
        show_progress: bool = False,
    ) -> list[str]:
        """Returns a translation for each sentence.

        `drafts` has a text to edit or None for each sentence, and `terms` a list of target terms.
        Both need a Levenshtein model. Raises NatlevError if the lists differ in length or hold
        what is not text, and TypeError for a string in place of a list.
        """
        results = self.translate_detailed(
            sentences, drafts, terms, batch_size, steps=False, show_progress=show_progress
        )
        for number, result in enumerate(results, 1):
            if result.too_long:
                logger.warning("sentence %d is too long for the model; it is left empty", number)
        return [result.text for result in results]

    def translate_detailed(
        self,
        sentences: Sequence[str],
        drafts: Sequence[str | None] | None = None,
        terms: Terms | None = None,
        batch_size: int = 64,
        steps: bool = True,
        show_progress: bool = False,
    ) -> list[Translation]:
        """Like `translate`, with scores, iterations, limits, steps and other candidates."""
        _check_arguments(sentences, drafts, terms, batch_size)
        if (drafts is not None or terms is not None) and self.kind != "levenshtein":
            raise NatlevError("drafts and terms need a Levenshtein model; try --glossary for terms")
        if drafts is not None and self.drafter is not None and not self._carries_its_drafter:
            raise NatlevError("give drafts or a draft model, not both")
        if drafts is None:
            self._check_can_start_from_nothing()
        nothing = [None] * len(sentences)
        rows = zip(sentences, drafts or nothing, terms or nothing, strict=True)
        given = [Given(source, draft or "", wanted or ()) for source, draft, wanted in rows]
        return self.translate_given(given, batch_size, steps, show_progress)

    def translate_file(
        self,
        input: str | Path,
        output: str | Path,
        overwrite: bool = False,
        encoding: str | None = None,
        batch_size: int = 64,
    ) -> "Filled":
        """Fills in a PO, POT or XLIFF file, and returns what became of its messages.

        `output` is written whole or not at all. Raises NatlevError for a damaged file, for one in
        other languages, and if `output` exists and `overwrite` is not given.
        """
        from .filling import fill

        output = Path(output)
        check_apart(output, self.files)
        with writing(output), new_file(output, overwrite, "wb") as stream:
            content, filled = fill(self, Path(input), encoding, batch_size, steps=False)
            stream.write(content)
        return filled

    def translate_given(
        self, given: Sequence[Given], batch_size: int, steps: bool, show_progress: bool = False
    ) -> list[Translation]:
        """`translate_detailed` for arguments that have been checked."""
        lines = list(map(self._segmenter.line, given))
        wanted = (line for line in lines if not line.is_too_long)
        chosen = [segment for line in wanted for segment in line.segments]
        segments = [way for s in chosen for way in (s, s.afresh) if way and not way.results]
        if self.drafter is not None:
            self._draft(self.drafter, [s for s in segments if not s.draft.text], batch_size)
        sentences = list(map(self._sentence, segments))
        found = self.plain.candidates(sentences, batch_size, steps, show_progress)
        for segment, candidates in zip(segments, found, strict=True):
            segment.results = [self._finished(segment, *candidate) for candidate in candidates]
        for segment in chosen:
            if segment.afresh and segment.afresh.results[0].score > segment.results[0].score:
                segment.results = segment.afresh.results
        return [line.result() for line in lines]

    @property
    def kind(self) -> str:
        """Either "levenshtein" or "fertility"."""
        return self.generator.backend.info.kind

    @property
    def files(self) -> list[Path]:
        """The files and folders that it was loaded from."""
        paths = [
            self.folder.path,
            *self._arguments.get("model", ()),
            self._arguments.get("teacher"),
        ]
        paths += [reading.path for reading in self.resources.readings]
        return [*map(Path, filter(None, paths)), *(self.drafter.files if self.drafter else ())]

    @property
    def use(self) -> Use:
        """What decides whether an option has an effect."""
        has_drafter = self.drafter is not None
        return self.plain.use._replace(has_drafter=has_drafter, has_memory=self.memory is not None)

    @property
    def _carries_its_drafter(self) -> bool:
        return bool(self._arguments) and self._arguments["draft_model"] is None

    def _check_can_start_from_nothing(self) -> None:
        if self.drafter is None:
            self.generator.check_can_start_from_nothing("--drafts or --draft-model")

    def _draft(self, drafter: "Translator", segments: list[Segment], batch_size: int) -> None:
        sources = [segment.source.text for segment in segments]
        drafted = drafter.translate_detailed(sources, batch_size=batch_size, steps=False)
        for segment, result in zip(segments, drafted, strict=True):
            segment.draft = Masked(result.text)
            segment.whole_words = not self.options.edit_subwords
            segment.is_own_draft = True

    def _sentence(self, segment: Segment) -> Sentence:
        source = segment.source.text
        spans = find_spans(source) if self.folder.pipelines[1].respaces else ()
        texts = source, segment.draft.text, segment.terms, [span.text for span in spans]
        return Sentence(*texts, segment.whole_words, segment.is_own_draft, segment.matched)

    def _finished(
        self, segment: Segment, found: Translation, links: Callable[[str], Links]
    ) -> Translation:
        if found.too_long:
            return found
        text = found.text
        folder = self.folder
        if (
            self.options.protect
            and text != segment.draft.text
            and not folder.pipelines[1].lowercase
        ):
            text = with_names_as_typed(text, found.source, folder.vocabularies[1].ids)
        score = found.score + prior_of(segment.match)
        found = replace(found, source=segment.typed_source, text=text, score=score)
        return self._finisher.finish(segment, found, lambda: links(text))


def _load_again(
    cls: type[Translator], arguments: dict[str, Any], checksums: dict[str, str]
) -> Translator:
    translator = cls.load(**arguments)
    if translator.folder.manifest.checksums != checksums:
        raise NatlevError(
            f"{translator.folder.path}: another model has replaced the one that was loaded"
        )
    return translator


def _check_arguments(sentences: Any, drafts: Any, terms: Any, batch_size: int) -> None:
    if batch_size < 1:
        raise NatlevError(f"batch_size must be at least 1, not {batch_size}")
    for name, values in (("sentences", sentences), ("drafts", drafts), ("terms", terms)):
        if isinstance(values, str | bytes):
            raise TypeError(f"{name} must be a list with an entry for each sentence, not a string")
        if values is not None and len(values) != len(sentences):
            raise NatlevError(f"there are {len(sentences)} sentences but {len(values)} {name}")
    if any(isinstance(entry, str) for entry in terms or ()):
        raise TypeError("terms must hold a list of terms for each sentence, not a string")
    for number, sentence in enumerate(sentences, 1):
        _check_text(sentence, f"sentence {number}")
    for number, draft in enumerate(drafts or (), 1):
        _check_text("" if draft is None else draft, f"draft {number}")
    for number, entry in enumerate(terms or (), 1):
        for term in entry or ():
            _check_text(term, f"terms {number}")


def _check_text(text: Any, name: str) -> None:
    if not isinstance(text, str):
        raise NatlevError(f"{name}: is {type(text).__name__}, and not text")
    if LONE_SURROGATE.search(text):
        raise NatlevError(f"{name}: holds a lone surrogate, which is not text")
