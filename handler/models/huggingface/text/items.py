"""The texts in a request, each with its place and its parameters."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .....serializers.errors import Misfit, Step, quote, quote_all
from .....serializers.values.names import fold

Path = tuple[Step, ...]
Content = str | dict[str, str]

_OBJECT_KEYS = {
    "text-classification": ("text", "text_pair"),
    "question-answering": ("question", "context"),
    "text-generation": ("role", "content"),
}


class Item(NamedTuple):
    content: Content
    path: Path


class Job(NamedTuple):
    """What one call of a pipeline is given."""

    items: list[Item]
    is_list: bool
    params: Mapping[str, Any]
    path: Path = ()
    """Where the record is, if it has parameters of its own."""

    @property
    def argument(self) -> Content | list[Content]:
        return [item.content for item in self.items] if self.is_list else self.items[0].content


class Items:
    def __init__(self, task: str) -> None:
        self._task, self._keys = task, _OBJECT_KEYS.get(task, ())
        self.column_names = frozenset(map(fold, ("inputs", "text", *self._keys)))

    def is_chat(self, job: Job) -> bool:
        return self._task == "text-generation" and isinstance(job.items[0].content, dict)

    def job(self, value: Any, params: Mapping[str, Any], path: Path = ()) -> Job:
        if isinstance(value, dict) and len(value) == 1:  # a lone named input
            ((name, value),) = value.items()
            path = (*path, name)
        elif isinstance(value, dict) and value and all(isinstance(item, list) for item in value.values()):
            if len(set(map(len, value.values()))) > 1:
                raise Misfit("input.ragged", "expected columns of one length", path)
            value = [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
        if isinstance(value, list) and value:
            return Job([self._item(item, (*path, index)) for index, item in enumerate(value)], True, params)
        job = Job([self._item(value, path)], False, params)
        return job._replace(is_list=self.is_chat(job))

    def records(self, value: object, params: Mapping[str, Any]) -> list[Job]:
        """A job for each row, if any row is a whole request: `inputs`, with `parameters`. Otherwise none."""
        if not isinstance(value, list) or not any(map(self._needs_own_call, value)):
            return []
        jobs = []
        for index, row in enumerate(value):
            path: Path = (index,)
            own = row.get("parameters") if _is_request(row) else None
            if not isinstance(own, dict | None):
                problem = f"expected an object, found {quote(own)}"
                raise Misfit("input.parameters", problem, (index, "parameters"))
            if _is_request(row):
                row, path = row["inputs"], (index, "inputs")
            jobs.append(self.job(row, {**params, **(own or {})}, path)._replace(path=(index,)))
        return jobs

    def _needs_own_call(self, row: Any) -> bool:
        return _is_request(row) and ("parameters" in row or isinstance(row["inputs"], dict | list))

    def _item(self, item: Any, path: Path) -> Item:
        if isinstance(item, dict) and self._keys and len(item) == len(self._keys):
            sent = {fold(name): name for name in item}
            if sent.keys() == set(map(fold, self._keys)):
                names = {key: sent[fold(key)] for key in self._keys}
                return Item({key: self._text(item[name], (*path, name)) for key, name in names.items()}, path)
        expected = f"an object with the keys {quote_all(self._keys)}"
        if self._task == "question-answering":
            raise Misfit("input.names", f"expected {expected}, found {quote(item)}", path)
        if isinstance(item, (dict, list)) and len(item) == 1:  # a row of a one-column table
            step, item = next(iter(item.items() if isinstance(item, dict) else enumerate(item)))
            path = (*path, step)
        return Item(self._text(item, path, f"text or {expected}" if self._keys else "text"), path)

    def _text(self, item: object, path: Path, expected: str = "text") -> str:
        if not isinstance(item, str):
            cures: dict[type, str] = {
                dict: ". Name other columns in keep",
                list: ". In CSV, quote a text that has commas",
            }
            problem = f"expected {expected}, found {quote(item)}{cures.get(type(item), '') if item else ''}"
            raise Misfit("input.not_text", problem, path)
        if half := re.search("[\ud800-\udfff]", item):  # tokenizers fail on half a surrogate pair
            problem = f"expected text, found half of a surrogate pair at character {half.start()}"
            raise Misfit("input.not_text", problem, path)
        if self._task == "question-answering" and not item.strip():
            raise Misfit("input.not_text", "expected text, found an empty one", path)
        return item


class Pairs(Items):
    """A cross-encoder's pairs of texts. In an object, the keys' names say which comes first."""

    def __init__(self) -> None:
        super().__init__("text-classification")
        self.column_names |= {"query", "document"}

    def job(self, value: Any, params: Mapping[str, Any], path: Path = ()) -> Job:
        if isinstance(value, list) and value and isinstance(value[0], str):
            return Job([self._item(value, path)], False, params)
        return super().job(value, params, path)

    def _item(self, item: Any, path: Path) -> Item:
        steps: list[Step] = [0, 1] if isinstance(item, list | tuple) else []
        if isinstance(item, dict):
            sent = {fold(name): name for name in item}
            for names in (self._keys, ("query", "document")):
                steps += [sent[fold(name)] for name in names if sent.keys() == set(map(fold, names))]
        if not steps or len(item) != 2:
            expected = "two texts, in a list or named 'query' and 'document'"
            raise Misfit("input.not_text", f"expected {expected}, found {quote(item)}", path)
        texts = (self._text(item[step], (*path, step)) for step in steps)
        return Item(dict(zip(self._keys, texts, strict=True)), path)


def is_bare_pair(value: object) -> bool:
    """Whether it is a list of two texts, perhaps under one name or as the `inputs` of a record."""
    if isinstance(value, dict):
        return is_bare_pair(value.get("inputs", next(iter(value.values())) if len(value) == 1 else None))
    if not isinstance(value, list | tuple):
        return False
    is_pair = len(value) == 2 and all(isinstance(each, str) for each in value)
    return is_pair or any(map(is_bare_pair, filter(_is_request, value)))


def _is_request(row: object) -> bool:
    return isinstance(row, dict) and "inputs" in row and row.keys() <= {"inputs", "parameters", "options"}
