"""Choosing the stages, once for each model. The functions stand in the order that their stages run."""

from functools import partial

from ..models.huggingface.sentences import scores_pairs
from . import stock_toolkit
from .failures import Judge
from .hooks import azure, huggingface, methods, toolkit
from .hooks.cortex import SampleHooks
from .outputs.presenting import Presenter
from .outputs.selecting import Selector
from .stages import model, pairs, streaming
from .stages.base import Place, Run, Stage
from .stages.conform import conform
from .stages.decode import decode
from .stages.encode import encode, plan_envelope, to_value
from .stages.media import PictureStages, ask_for_png, gives_masks, takes_sounds, transform_sounds
from .stages.negotiate import check_size, negotiate
from .stages.setup import Setup
from .stages.unwrap import as_input, unwrap


class Stages:
    """The stages in three parts, `reading`, `predict` and `writing`. Merged requests share `predict`."""

    def __init__(self, setup: Setup, selector: Selector) -> None:
        pictures = None if setup.settings.image is None else PictureStages(setup)
        transform_and_conform = [*_transform(setup, pictures), *_conform(setup, pictures)]
        decoding = _decode(setup)
        preparing = []
        if decoding:  # the kept columns are set aside after decoding, whether by us or by a hook
            preparing.append(decoding[-1].blamed_for(selector.prepare))
        if not setup.hooks.reads:
            preparing += transform_and_conform
        self.reading = [*_negotiate(setup, selector), *decoding, *preparing]
        if setup.model_streams:
            self.reading.append(_ours("conform", streaming.ask_model))
        if gives_masks(setup) and not setup.hooks.reads:
            self.reading.append(_ours("conform", ask_for_png))
        own_decode = huggingface.decode if huggingface.suits(setup) else decode
        self.reading_alone = [
            *(_ours("decode", run) for run in (check_size, own_decode, as_input)),
            *transform_and_conform,
        ]
        """The stages for user code that calls our `input_fn` or `preprocess`. They open no envelope."""

        predict = _predict(setup)
        self.judge = Judge(predict.run, is_hook=bool(setup.hooks.predicts))
        judged = partial(pictures.predict, self.judge.predict) if pictures else self.judge.predict
        self.predict = predict._replace(run=judged)

        presenting = _present(setup, selector, pictures)
        self.writing = [*presenting, *_encode(setup, predict)]

        self.each_sample = _around_sample(
            setup, [*preparing, self.predict, *presenting, predict.blamed_for(to_value)]
        )
        """The part of the list that an envelope's samples go through one at a time."""

    def add_after(self, place: Place, run: Run) -> None:
        """Insert a reading stage after the last one that has this place."""
        last = max(index for index, stage in enumerate(self.reading) if stage.place == place)
        self.reading.insert(last + 1, _ours(place, run))

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(map(str, [*self.reading, self.predict, *self.writing])))


def _negotiate(setup: Setup, selector: Selector) -> list[Stage]:
    # A hook that writes the reply has formats of its own, so Accept is left to it.
    runs: list[Run] = [check_size] if setup.hooks.writes else [check_size, negotiate]
    return [_ours("negotiate", run) for run in (*runs, selector.select)]


def _decode(setup: Setup) -> list[Stage]:
    if setup.hooks.preprocess:
        return [_hook("decode", methods.preprocess)]
    if setup.hooks.input_fn:
        return [_hook("decode", toolkit.input_fn)]
    if setup.hooks.reads:
        return []
    return [
        _ours("decode", huggingface.decode if huggingface.suits(setup) else decode),
        _ours("unwrap", unwrap),
    ]


def _transform(setup: Setup, pictures: PictureStages | None) -> list[Stage]:
    if pictures:
        return [_ours("transform", pictures.transform)]
    if setup.model.transform:
        return [_ours("transform", model.transform)]
    if scores_pairs(setup.model) and not setup.hooks.predicts:
        return [_ours("transform", pairs.keep_records_apart)]
    return [_ours("transform", transform_sounds)] if takes_sounds(setup) else []


def _conform(setup: Setup, pictures: PictureStages | None) -> list[Stage]:
    if setup.settings.stock_toolkit and setup.is_undeclared:
        return [_ours("conform", stock_toolkit.flatten_csv), _ours("conform", conform)]
    return [_ours("conform", pictures.conform if pictures else conform)]


def _predict(setup: Setup) -> Stage:
    hooks = setup.hooks
    if hooks.handle:
        return _hook("predict", methods.handle)
    if hooks.run:
        return _hook("predict", azure.run)
    if hooks.transform_fn:
        return _hook("predict", toolkit.transform_fn)
    if hooks.explain:
        return _hook("predict", methods.explain_handle)
    if hooks.inference:
        return _hook("predict", methods.inference)
    if hooks.predict_fn:
        return _hook("predict", toolkit.predict_fn)
    return _ours("predict", model.predict)


def _present(setup: Setup, selector: Selector, pictures: PictureStages | None) -> list[Stage]:
    stages = [_ours("present", model.present)] if setup.model.present and not setup.hooks.predicts else []
    if pictures and pictures.outputs:
        stages.append(_ours("present", pictures.present))
    if not selector.hook_in_the_way:
        stages.append(_ours("present", Presenter(selector.source).present))
    return stages


def _encode(setup: Setup, predict: Stage) -> list[Stage]:
    hooks = setup.hooks
    stages = [_hook("present", methods.postprocess)] if hooks.postprocess else []
    if hooks.output_fn:
        last = _hook("encode", toolkit.output_fn)
        if setup.model.wants == "files":
            stages.append(last.blamed_for(huggingface.lone_result))
        return [*stages, last]
    if hooks.writes:
        return stages
    # A generator runs only when it is read, so the next stages blame failures on the one that made it.
    maker = stages[-1] if stages else predict
    if hooks.postprocess:
        stages.append(maker.blamed_for(methods.send_if_encoded))
    stages.append(maker.blamed_for(streaming.stream_if_asked))
    if setup.settings.stock_toolkit:
        stages.append(maker.blamed_for(stock_toolkit.encode))
    return [*stages, maker.blamed_for(to_value), _ours("wrap", plan_envelope), _ours("encode", encode)]


def _around_sample(setup: Setup, stages: list[Stage]) -> list[Stage]:
    if setup.hooks.pre_inference:
        stages.insert(0, _hook("transform", SampleHooks(setup).pre_inference))
    if setup.hooks.post_inference:
        stages.append(_hook("present", SampleHooks(setup).post_inference))
    return stages


def _ours(place: Place, run: Run) -> Stage:
    return Stage(place, place, run)


def _hook(place: Place, run: Run) -> Stage:
    """`run` has the name of the hook that it calls."""
    return Stage(place, run.__name__, run)
