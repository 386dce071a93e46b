"""Taking requests down the stages. It does no I/O: hosts are adapters around it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from ...serializers.formats.catalog import active
from ...serializers.values import Value
from ..common import retries
from ..common.forks import EndForks
from ..common.messages import Part, Request, Response
from ..models.base import Input
from ..usercode.hooks import Hooks
from ..usercode.own_files import Serving
from .choice import Stages
from .failures import respond_to
from .merging import Merger
from .outputs.selecting import Selector
from .stages.base import Call, Run, Samples, run_stages
from .stages.samples import predict_samples
from .stages.setup import Setup


@dataclass
class Pipeline(Setup):
    """A loaded model with its settings and stages, ready to answer requests."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.selector = Selector(self)
        self.stages = Stages(self, self.selector)
        # User code is called once for each request.
        self.merges = self.settings.merge_batches and not (self.hooks.reads or self.hooks.predicts)
        # A row of a detector's result may be a box, and not a picture, so it cannot be split by request.
        self.merges &= (self.settings.image or {}).get("boxes") is None
        self._merger = Merger(self)
        bare = self.model.bare if self.hooks == Hooks() and not self.signature else None
        self._bare = bare and replace(self, model=bare, signature=bare.signature)
        self.example: Part | None = None
        self.example_prediction: Value | None = None

    def __call__(self, requests: Sequence[Request]) -> list[Response]:
        """One response for each request. Only Ctrl-C is raised."""
        if len(requests) == 1:
            return self.answer([Call(requests[0], self)])
        calls = [Call(request, self) for request in requests]
        return self.answer(calls) if self.merges and calls else [self.answer([call])[0] for call in calls]

    def answer(self, calls: list[Call]) -> list[Response]:
        """For one request, or for several that may share a pass of the model."""
        guard = Serving(self.scope.paths, [call.request for call in calls], self.limits)
        token = active.set(self.formats)
        try:
            with self.import_lock, guard:
                responses = self._merged(calls) if len(calls) > 1 else [self._alone(calls[0])]
        finally:
            active.reset(token)
        for response in responses:
            if not isinstance(response.body, bytes):
                response.body = self._pieces(response.body, guard)
        if self._bare:
            return retries.as_token_ids(self._bare, [call.request for call in calls], responses)
        return responses

    def _pieces(self, body: Iterator[bytes], guard: Serving) -> Iterator[bytes]:
        """User code that is a generator runs only when the host reads its pieces."""
        try:
            while True:
                with self.import_lock, guard:
                    piece = next(body, None)
                if piece is None:
                    return
                yield piece
        finally:
            if close := getattr(body, "close", None):
                close()

    def _alone(self, call: Call) -> Response:
        given = self._step("decode", self._read, call.request, call)
        prediction = self._step("predict", self._predict, given, call)
        return self._finish(prediction, call)

    def _merged(self, calls: list[Call]) -> list[Response]:
        results = [self._step("decode", self._read, call.request, call) for call in calls]
        for group in self._merger.compatible([call.input for call in calls]):
            start = perf_counter()
            shares = self._merger.predict(list(group.values()))
            seconds = perf_counter() - start
            for index, share in zip(group, shares, strict=True):
                call = calls[index]
                if share is not None:
                    prediction, call.seconds["predict"] = share, seconds
                else:  # run it alone, which also shows whether it failed the batch
                    prediction = self._step("predict", self._predict, results[index], call)
                results[index] = self._finish(prediction, call)
        return results

    def _read(self, request: Request, call: Call) -> object:
        given = run_stages(self.stages.reading, request, call)
        call.input = given if isinstance(given, Input) else None
        return given

    def _predict(self, given: object, call: Call) -> object:
        if isinstance(given, Samples):
            return predict_samples(self.stages.each_sample, given, call)
        call.stage = self.stages.predict.name
        return self.stages.predict.run(given, call)

    def _write(self, prediction: object, call: Call) -> object:
        return run_stages(self.stages.writing, prediction, call)

    def _finish(self, prediction: object, call: Call) -> Response:
        response: Response = self._step("encode", self._write, prediction, call)
        response.seconds = call.seconds
        return response

    def _step(self, name: str, step: Run, result: object, call: Call) -> Any:
        """The step's result, or the response to its failure. A `Response` is passed through untouched."""
        if type(result) is Response:
            return result
        start = perf_counter()
        try:
            with EndForks():
                return step(result, call)
        except BaseException as error:  # SystemExit too: a hook must not end the worker
            return respond_to(error, call, as_toolkit=self.settings.stock_toolkit)
        finally:
            call.seconds[name] = perf_counter() - start
