"""Summaries, translations and other text from text, which transformers 5 has no pipelines for.

The replies and the defaults are those of version 4.
"""

from typing import Any

from transformers import Pipeline

_KEYS = {"summarization": "summary_text", "translation": "translation_text"}
_DEFAULTS = {"max_new_tokens": 256, "num_beams": 4}
Params = dict[str, Any]


class Seq2Seq(Pipeline):  # type: ignore[misc]
    def __init__(self, model: Any, tokenizer: Any, task: str, device: Any) -> None:
        by_task = getattr(model.config, "task_specific_params", None) or {}
        if task == "translation":
            task = next((name for name in by_task if name.startswith(task)), task)
        super().__init__(model, tokenizer, task=task, device=device)
        self._key = _KEYS.get(task.partition("_")[0], "generated_text")
        own = model.generation_config.to_diff_dict()
        self._defaults: Params = {name: value for name, value in _DEFAULTS.items() if name not in own}
        if own.get("max_length", 20) != 20:  # 20 is the default, which older files record
            self._defaults.pop("max_new_tokens", None)
        self._defaults |= by_task.get(task, {})
        self.prefix = self._defaults.pop("prefix", getattr(model.config, "prefix", None)) or ""

    def __call__(self, inputs: Any, **params: Any) -> Any:
        results = super().__call__(inputs, **params)
        is_one_each = isinstance(inputs, list) and all(len(each) == 1 for each in results)
        return [each[0] for each in results] if is_one_each else results

    def _sanitize_parameters(
        self,
        truncation: bool | str = False,
        src_lang: str | None = None,
        tgt_lang: str | None = None,
        stop_sequence: str | None = None,
        clean_up_tokenization_spaces: bool = False,
        **generate_kwargs: Any,
    ) -> tuple[Params, Params, Params]:
        if stop_sequence:
            stop_ids = self.tokenizer.encode(stop_sequence, add_special_tokens=False)
            generate_kwargs["eos_token_id"] = stop_ids[0]
        if len(words := self.task.split("_")) == 4 and not (src_lang or tgt_lang):  # translation_en_to_de
            src_lang, tgt_lang = words[1::2]
        reading = {"truncation": truncation, "src_lang": src_lang, "tgt_lang": tgt_lang}
        return reading, generate_kwargs, {"clean_up_tokenization_spaces": clean_up_tokenization_spaces}

    def preprocess(self, text: str, truncation: bool | str, **languages: str | None) -> Any:
        # Tokenizers of many languages mark the source, and say which token starts the target.
        if self._key == "translation_text" and hasattr(self.tokenizer, "_build_translation_inputs"):
            return self.tokenizer._build_translation_inputs(text, "pt", truncation=truncation, **languages)
        return self.tokenizer(
            self.prefix + text, truncation=truncation, return_token_type_ids=False, return_tensors="pt"
        )

    def _forward(self, tokens: Any, **params: Any) -> Params:
        return {"output_ids": self.model.generate(**{**self._defaults, **tokens, **params})[None]}

    def postprocess(self, outputs: Params, **params: Any) -> list[dict[str, str]]:
        rows = outputs["output_ids"][0]
        return [{self._key: self.tokenizer.decode(row, skip_special_tokens=True, **params)} for row in rows]
