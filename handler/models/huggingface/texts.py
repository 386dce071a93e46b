"""Calling a transformers pipeline of text."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from ....serializers.errors import Misfit, RequestError, last_line, quote
from ....serializers.values import Table
from ..base import SAMPLE_TEXT, Device, Input
from ..parameters import bad_parameters, refusing_parameters, require_known
from .base import TransformersPipeline, open_inputs
from .text.items import Item, Items, Job, is_bare_pair
from .text.lengths import Lengths, too_long
from .text.padding import ignores_padding, in_batches
from .text.streaming import Watcher, stream

# Each task's model class, and the endings of the architectures that imply the task. Tasks on images and
# sound are left out: their pipelines would take a client's text as a path or a URL to open.
TASKS: dict[str, tuple[str, tuple[str, ...]]] = {
    "text-classification": ("AutoModelForSequenceClassification", ("ForSequenceClassification",)),
    "zero-shot-classification": ("AutoModelForSequenceClassification", ()),
    "token-classification": ("AutoModelForTokenClassification", ("ForTokenClassification",)),
    "question-answering": ("AutoModelForQuestionAnswering", ("ForQuestionAnswering",)),
    "fill-mask": ("AutoModelForMaskedLM", ("ForMaskedLM",)),
    "text-generation": ("AutoModelForCausalLM", ("ForCausalLM", "LMHeadModel")),
    "text2text-generation": ("AutoModelForSeq2SeqLM", ("ForConditionalGeneration",)),
    "summarization": ("AutoModelForSeq2SeqLM", ()),
    "translation": ("AutoModelForSeq2SeqLM", ("MTModel",)),
    "feature-extraction": ("AutoModel", ("Model",)),
}
_ALIASES = {"sentiment-analysis": "text-classification", "ner": "token-classification"}
GENERATING = ("text-generation", "text2text-generation", "summarization", "translation")
_LETTERS_PER_TOKEN = 4
_TRUNCATIONS = (None, True, False, "longest_first", "only_first", "only_second", "do_not_truncate")
_OF_TEXT = ("candidate_labels", "prefix", "stop_sequence", "stop_strings", "targets")
# Parameters that a pipeline takes without naming them.
_UNNAMED_PARAMETERS = {
    "text-classification": ("padding", "max_length"),
    "zero-shot-classification": ("candidate_labels", "hypothesis_template", "multi_label"),
    "translation": ("clean_up_tokenization_spaces", "stop_sequence"),
}


def task_family(task: str) -> str:
    return "translation" if task.startswith("translation_") else _ALIASES.get(task, task)


class TextPipeline(TransformersPipeline):
    is_scorer = False
    """It is a classifier with one label, so it can rank documents."""
    may_take_pairs = False
    """It may be a cross-encoder, to which a list of two texts is one pair."""

    def __init__(self, native: Any, device: Device = None) -> None:
        super().__init__(native, device)
        self._task = task_family(native.task or "")
        self._items = Items(self._task)
        self.text_columns = self._items.column_names
        """The names that a column of texts may have, folded."""
        self.can_stream = self._task in GENERATING
        self.lists_findings = self._task == "token-classification"
        if self._task == "text-classification":
            self.predict_each = self._predict_each

    def sample(self) -> object:
        if self._task == "question-answering":
            return {"inputs": {"question": "What is this?", "context": SAMPLE_TEXT}}
        if self._task == "zero-shot-classification":
            return {"inputs": SAMPLE_TEXT, "parameters": {"candidate_labels": ["good", "bad"]}}
        if self._task == "text-generation":
            return {"inputs": SAMPLE_TEXT, "parameters": {"max_new_tokens": 8}}
        if self._task == "fill-mask":
            return {"inputs": SAMPLE_TEXT.replace("good", self.native.tokenizer.mask_token or "")}
        return {"inputs": SAMPLE_TEXT} if self._task in TASKS else None

    @cached_property
    def _lengths(self) -> Lengths:
        return Lengths(self.native, self._task)

    @cached_property
    def _parameters(self) -> list[str]:
        """What a client may set. A pipeline ignores some other names, and loads code for others."""
        named = inspect.signature(self.native._sanitize_parameters).parameters
        names = {*named, *_UNNAMED_PARAMETERS.get(self._task, ()), "batch_size", "truncation"}
        if self.native.model.can_generate():
            names.update(self.native.model.generation_config.to_dict())
        return sorted(name for name in names if not name.endswith("kwargs") and not name.startswith("_"))

    def _check(self, params: Mapping[str, object]) -> None:
        require_known(params, self._parameters)
        if not isinstance(params.get("top_k"), int | None):  # a classifier would ignore it
            raise bad_parameters(f"parameter top_k: expected an integer, found {quote(params['top_k'])}")
        if (cuts := params.get("truncation")) not in _TRUNCATIONS:  # any other text would count as true
            raise bad_parameters(f"parameter truncation: expected true or false, found {quote(cuts)}")
        for name, found in params.items():  # the text "false" would count as true
            if name not in _OF_TEXT and isinstance(found, str) and found.lower() == "false":
                raise bad_parameters(f"parameter {name}: expected false with no quotes, found {quote(found)}")
        if self._task == "zero-shot-classification" and "candidate_labels" not in params:
            raise bad_parameters("expected the parameter candidate_labels")
        if self.native.task == "translation" and hasattr(self.native.tokenizer, "_build_translation_inputs"):
            known = {**self.native._preprocess_params, **params}
            if not (known.get("src_lang") and known.get("tgt_lang")):
                raise bad_parameters("expected the parameters src_lang and tgt_lang")

    def for_merging(self, given: Input) -> Input | None:
        return None if given.is_streamed else super().for_merging(given)

    def predict(self, given: Input) -> Any:
        if given.origin == "user":
            data, params = open_inputs(given)
            self._refuse_flat_pair(data)
            return self.native(data, **params)
        if self._task not in TASKS:
            raise RequestError(
                f"a pipeline for {quote(self._task)} needs an input_fn", 500, type="server.failed"
            )
        value = given.value.json()
        if not isinstance(given.value, Table):  # whose rows are never a pair
            self._refuse_flat_pair(value)
        records = list(map(self._ready, self._items.records(value, given.params)))
        jobs = records or [self._ready(self._items.job(value, given.params))]
        if given.is_streamed:
            return self._stream(jobs)
        return list(map(self._row, records)) if records else self._run(jobs[0])

    def _refuse_flat_pair(self, value: object) -> None:
        if self.may_take_pairs and is_bare_pair(value):
            raise Misfit(
                "input.shape",
                "two texts may be one pair or two inputs to this model: name a pair's texts 'text' and "
                "'text_pair', or set handler.task to text-ranking or text-classification",
            )

    def _predict_each(self, inputs: Sequence[Input]) -> list[object]:
        jobs = list(map(self._job_to_merge, inputs))
        items = [item for job in jobs if job for item in job.items]
        answers = iter(self._run_together(items, {}) if items else ())
        return [job and self._share(job, [next(answers) for _ in job.items]) for job in jobs]

    def _job_to_merge(self, given: Input) -> Job | None:
        with suppress(RequestError):  # alone, it fails with its own error and spares the others
            self._refuse_flat_pair(value := given.value.json())
            if not self._items.records(value, {}):
                return self._ready(self._items.job(value, {}))
        return None

    @cached_property
    def _can_pad(self) -> bool:
        return ignores_padding(self.native)

    def _run_together(self, items: Sequence[Item], params: Mapping[str, object]) -> list[Any]:
        """Run the texts in batches. Without `batch_size`, a pipeline runs a list one by one."""
        return in_batches(
            lambda batch: self.native(batch, batch_size=len(batch), **params),
            [item.content for item in items],
            [len(str(item.content)) // _LETTERS_PER_TOKEN for item in items],
            self._can_pad,
        )

    def _share(self, job: Job, answers: list[Any]) -> object:
        """One request's reply from its answers. The pipeline lists that of a lone text, but not of a pair."""
        return answers[0] if isinstance(job.argument, dict) else answers

    def _ready(self, job: Job) -> Job:
        with _blaming(job):
            self._check(job.params)
            if self._items.is_chat(job) and not self.native.tokenizer.chat_template:
                problem = "expected text, found a chat: the model's tokenizer has no chat template"
                raise Misfit("input.not_text", problem, job.items[0].path)
            if self.truncates:
                job = job._replace(params={"truncation": True, **job.params})
            return self._lengths.fit(job, self._items.is_chat(job))

    def _row(self, job: Job) -> object:
        """A record's answer has the form that it would have among records with no parameters."""
        if job.is_list or self._task == "question-answering":
            return self._run(job)
        results = self._run(job._replace(is_list=True))
        return results if self._task == "fill-mask" else results[0]  # fill-mask unwraps it by itself

    def _stream(self, jobs: list[Job]) -> Iterator[object]:
        job = jobs[0]
        texts = sum(1 if self._items.is_chat(each) else len(each.items) for each in jobs)
        if (count := texts * (job.params.get("num_return_sequences") or 1)) != 1:
            raise bad_parameters(f"a stream holds one text, and the request asks for {count}")
        if job.params.get("return_tensors"):
            raise bad_parameters("a stream holds text, so it cannot have return_tensors")
        return stream(self.native, job, partial(self._run, job))

    def _run(self, job: Job, watch: Watcher | None = None) -> Any:
        params = dict(job.params)
        if self.can_stream:
            preset = self.native._forward_params.get("stopping_criteria") or ()
            params["stopping_criteria"] = [*preset, partial(self._after_step, job, watch)]
            if params.get("stop_strings"):  # which the network cannot look for by itself
                params["tokenizer"] = self.native.tokenizer
        with _blaming(job):
            try:
                return self.native(job.argument, **params)
            except (RuntimeError, IndexError):
                self._lengths.explain_failure(job, self._items.is_chat(job))
                raise

    def _after_step(self, job: Job, watch: Watcher | None, sequences: Any, *_: object, **__: object) -> bool:
        if (limit := self._lengths.positions) and sequences.shape[1] > limit:  # the next step would fail
            found = f"at least {sequences.shape[1]} with the generated ones"
            cure = "send less, lower max_new_tokens, or make the parameter or the setting truncation true"
            text = self.native.tokenizer.decode(sequences[0])
            item = max(job.items, key=lambda it: (str(it.content) in text, len(it.content)))
            raise too_long(limit, found, item.path, cure)
        if watch:
            watch(sequences)
        return False


@contextmanager
def _blaming(job: Job) -> Iterator[None]:
    """Make a pipeline's refusal a 4xx, which says where the record is."""
    try:
        with refusing_parameters(job.params):
            yield
    except Exception as error:
        if type(error).__name__ == "PipelineException":  # such as a text with no mask to fill
            error = RequestError(f"the model refused the text: {last_line(error)}", type="model.refused")
        if type(error) is RequestError and job.path:
            raise Misfit(error.type, error.message, job.path) from None
        raise error
