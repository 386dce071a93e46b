"""`mimeserve check`: what was loaded, and how its example fares in each pair of formats."""

import logging
import re
from contextlib import AbstractContextManager

from ..handler.common.errors import log_filter
from ..handler.common.messages import Part
from ..handler.service import Info
from ..serializers.base import Options, Serializer, whole
from ..serializers.errors import CannotHold, RequestError
from ..serializers.media import parse_media_type
from ..serializers.values import ListValue, Value, from_prediction, value_of
from ..testing import Client, Reply
from .repeating import find_change
from .signature import advice_on_types

_NO_EXAMPLE = "No request was tried: add an example.json to the folder, or a signature to its settings."
_LEGEND = "Rows are Content-Type, columns are Accept. '-' means that the format cannot hold the prediction."
_RANDOM_REMEDY = (
    "Dropout is the usual cause: call model.eval() before you save, export or use the model. "
    "If its answers are meant to vary, add --allow-random."
)
_REQUEST_ID = re.compile(r" \(request [\w-]+\)")


def logging_each_once() -> AbstractContextManager[None]:
    """Drop repeated log messages: a broken model fails in the same way for every pair of formats."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        if (text := _REQUEST_ID.sub("", record.getMessage())) in seen:
            return False
        seen.add(text)
        return True

    return log_filter(is_new)


def report(client: Client, allows_random: bool = False) -> tuple[str, bool]:
    """The text to show, and whether nothing failed."""
    info = client.model.info
    lines = [
        f"loader     {info.loader}",
        f"device     {info.device}",
        f"signature  {info.signature or 'none'}",
        f"stages     {info.stages}",
        *([f"predicts   {info.way}"] if info.way else []),
        *([f"hook gets  {info.hook_input}"] if info.hook_input else []),
        *_reply(info),
        "",
        *([advice, ""] if (advice := advice_on_types(info)) else []),
    ]
    example = info.example or info.make_up_example()
    if example is None:
        return "\n".join([*lines, _NO_EXAMPLE, ""]), True
    if info.example is None and (refusal := client.post(*example)).status == 422:
        lines.append(f"The model refused a made-up sample: {refusal.json()['message']}")
        return "\n".join([*lines, "Add an example.json to the folder.", ""]), True
    accepts = ["*/*"] if info.hooks.writes else [each.media_type for each in info.formats.encoders]
    table = [["", *map(_short, accepts)]]
    failures: dict[str, list[str]] = {}
    for body, content_type in _bodies(example, info):
        replies = [client.post(body, content_type or None, accept) for accept in accepts]
        table.append([_short(content_type) or "(no type)", *map(_result, replies)])
        failed = [reply for reply in replies if _result(reply) not in ("ok", "-")]
        if failed or all(reply.status >= 400 for reply in replies):
            error = _REQUEST_ID.sub("", (failed or replies)[0].body.decode(errors="replace"))
            failures.setdefault(error, []).append(content_type)
    answered = [accept for accept, result in zip(accepts, table[1][1:], strict=True) if result == "ok"]
    if answered and not allows_random and (change := find_change(client, example, answered[0])):
        found = f"one input got two answers: {change.old} and then {change.new} at {change.place or '$'}"
        failures[f"{found}. {_RANDOM_REMEDY}"] = [example.content_type]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    lines += ["", _LEGEND, *(f"FAILED {', '.join(names)}: {error}" for error, names in failures.items())]
    return "\n".join([*lines, ""]), not failures


def _reply(info: Info) -> list[str]:
    lines = [f"outputs    {', '.join(info.outputs)}"] if info.outputs else []
    if chosen := info.selection:
        made = [*chosen.output, *([f"the best {chosen.top_k} labels"] if chosen.top_k else [])]
        lines.append(f"reply      {', '.join([*chosen.keep, *(made or ['the prediction'])])}")
    return lines


def _bodies(example: Part, info: Info) -> list[Part]:
    """The example as it is, and again in each format that can carry its value."""
    hooks, formats = info.hooks, info.formats
    if hooks.reads or info.decoder_options.wants in ("bytes", "files"):
        return [example]
    name, params = parse_media_type(example.content_type)
    if name.startswith("audio/") and info.medium:  # its samples would be thousands of columns
        return [example]
    try:
        own = formats.decoder(name, example.body)
        options = info.decoder_options._replace(params=params, keep=info.settings.keep)
        value = _conformed(formats.read(own, example.body, options), info)
    except RequestError:
        return [example]
    others = [each for each in formats.encoders if each.reads and each is not own]
    return [example, *filter(None, (_rewrite(value, each, info) for each in others))]


def _conformed(decoded: object, info: Info) -> Value:
    value, signature = value_of(decoded), info.signature
    keeper, keep = info.keeper, info.settings.keep
    value = keeper.split(value, keep)[1] if keeper and keep else value
    value = from_prediction(
        signature.conform(value, info.decoder_options.limits)[0] if signature else value.data
    )
    return keeper.join(value, keep) if keeper and keep else value


def _rewrite(value: Value, serializer: Serializer, info: Info) -> Part | None:
    """The example in another format, or None if that changes it. CSV, for one, has no flat arrays."""
    has_names = bool(value.members() or value.fields())
    params = {"nonfinite": "literal", "header": "present" if has_names else "absent"}
    try:
        body = whole(serializer.encode(value.data, Options(params)))
        options = info.decoder_options._replace(params=params, keep=info.settings.keep)
        back = _conformed(serializer.decode(body, options), info)
    except (CannotHold, RequestError):
        return None
    label = serializer.media_type + (
        "; header=present" if has_names and "csv" in serializer.media_type else ""
    )
    return Part(body, label) if _outline(back) == _outline(value) else None


def _outline(value: Value) -> object:
    if fields := value.fields():
        return list(fields), value.shape[0]
    if members := value.members():
        return {name: _outline(item) for name, item in members.items()}
    return value.data if isinstance(value, ListValue) else value.shape if value.is_list else type(value.data)


def _result(reply: Reply) -> str:
    if reply.status < 400:
        return "ok"
    return "-" if reply.status == 406 and b'"media.cannot_hold"' in reply.body else str(reply.status)


def _short(content_type: str) -> str:
    subtype = parse_media_type(content_type).name.rpartition("/")[2].removeprefix("x-")
    return "*/*" if subtype == "*" else subtype.removeprefix("vnd.apache.")
