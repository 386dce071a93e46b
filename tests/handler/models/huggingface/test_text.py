import json
import threading
from contextlib import ExitStack
from functools import cache
from types import SimpleNamespace

import pytest
import torch
import transformers

from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.loaders.adapters import adapt
from mimeserve.handler.models.base import Input
from mimeserve.serializers.formats.arrow.gate import LEAST_ROWS
from mimeserve.serializers.values import value_of
from mimeserve.testing import Client
from tests.support.models import CSV, JSON, check_error, make_folder
from tests.support.text_models import BY_TASK, LENGTH, save

LINES, EVENTS = "application/jsonlines", "text/event-stream"
CLASSIFY, ANSWER, GENERATE = "text-classification", "question-answering", "text-generation"
QUESTION = {"question": "good", "context": "red greens blue bad"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with ExitStack() as stack:

        @cache
        def of(task, /, **settings):
            folder = tmp_path_factory.mktemp("text")
            network, tokenizer = save(folder, task, **settings)
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("HF_TASK", task)
                post = stack.enter_context(Client(folder)).post

            def ask(inputs, accept=JSON, stream=False, **parameters):
                return post(
                    json.dumps({"inputs": inputs, "parameters": parameters, "stream": stream}), JSON, accept
                )

            return SimpleNamespace(post=post, ask=ask, network=network, tokenizer=tokenizer)

        yield of


def lines(records):
    return "\n".join(map(json.dumps, records))


def events(reply):
    assert reply.content_type == EVENTS, reply.body
    return [json.loads(line[5:]) for line in reply.body.splitlines() if line.startswith(b"data:")]


@pytest.mark.parametrize(
    ("body", "parameter", "texts"),
    [
        ("inputs\ngood\nbad", "", ["good", "bad"]),
        ("\ufeffTEXT\r\ngood\r\ntext\r\n", "", ["good", "text"]),
        ("text\ngood", "; header=absent", ["text", "good"]),
        ("review\ngood", "; header=absent", ["review", "good"]),
        ("review\ngood", "; header=present", ["good"]),
        ("good red\ngood", "", ["good red", "good"]),
        ("007\n7\n1e3", "", ["007", "7", "1e3"]),
        ("Text\n007\nNA\ngood", "", ["007", "NA", "good"]),
        ('text\n"good, ""red""\nblue"\nbad "red"', "", ['good, "red"\nblue', 'bad "red"']),
        ("text\ngood; red\nbad; blue", "", ["good; red", "bad; blue"]),
        ("good\tred\nbad\tblue", "", ["good\tred", "bad\tblue"]),
        (",text\n0,good\n1,bad", "", ["good", "bad"]),
        ("Text;Text_Pair\ngood, red;7", "", [{"text": "good, red", "text_pair": "7"}]),
    ],
)
def test_csv(model, body, parameter, texts):
    served = model(CLASSIFY)
    direct = transformers.pipeline(CLASSIFY, served.network, tokenizer=served.tokenizer)
    assert served.post(body, CSV + parameter).json() == direct(texts)


@pytest.mark.parametrize(
    "body",
    [
        "text",
        "review\ngood",
        "question\ngood",
        "text\ngood, red\nbad",
        "good, red\nbad, blue",
        "good\n\nbad",
        "id,text\n1,good",
        "red\ntext,a\nb,c",
    ],
)
def test_doubtful_csv_is_refused(model, body):
    assert model(CLASSIFY).post(body, CSV).status in (400, 422)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("task", [CLASSIFY, "summarization", ANSWER])
def test_keep(model, task, count):
    served, ids = model(task), ["007", "1.10"][:count]
    item, header, row = (
        (QUESTION, "question,Context", "good,red greens blue bad") if task == ANSWER else ("7", "text", "7")
    )
    alone = served.ask(item).json()
    body = "\n".join([f"id,{header}", *(f"{each},{row}" for each in ids)])
    expected = [{"id": each, **(alone if task == ANSWER else alone[0])} for each in ids]
    assert served.post(body, CSV, f"{JSON}; keep=id").json() == expected


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    ("task", "text", "key"),
    [("token-classification", "red good", "word"), ("fill-mask", "red [MASK]", "token")],
)
def test_keep_beside_several_records(model, task, text, key, count):
    alone = model(task).ask(text).json()
    rows = model(task).post("id,text" + f"\n7,{text}" * count, CSV, f"{JSON}; keep=id").json()
    assert len(rows) == count
    for row in rows:
        assert [row[f"{key}_{rank + 1}"] for rank in range(len(alone))] == [each[key] for each in alone]
        assert row.get("count") == (None if task == "fill-mask" else len(alone))


def test_keep_of_the_text_itself_and_of_generated_text(model):
    record = {"id": 3, "inputs": "a", "parameters": {"max_new_tokens": 2, "do_sample": False}}
    (alone,) = model(GENERATE).ask("a", **record["parameters"]).json()
    reply = model(GENERATE).post(lines([record] * 2), LINES, f"{JSON}; keep=id+inputs")
    assert reply.json() == [{"id": 3, "inputs": "a", **alone}] * 2


@pytest.mark.parametrize(
    ("task", "item", "choices"),
    [
        (CLASSIFY, "good", [{"top_k": 2}, {}, {"function_to_apply": "none"}]),
        ("fill-mask", "red [MASK]", [{"top_k": 2}, {"top_k": 3}]),
        (ANSWER, QUESTION, [{"top_k": 2}, {}]),
        ("summarization", "good", [{"max_new_tokens": 2}, {}]),
    ],
)
def test_each_line_has_its_own_parameters(model, task, item, choices):
    served = model(task)
    reply = served.post(lines({"inputs": item, "parameters": each} for each in choices), LINES, LINES)
    expected = [served.ask([item, item], **each).json()[0] for each in choices]
    assert list(map(json.loads, reply.body.splitlines())) == expected


def test_a_flag_in_quotes_is_refused(model):
    check_error(
        model(GENERATE).ask("a", do_sample="False"), 422, "input.parameters", "do_sample", "no quotes"
    )
    assert model("zero-shot-classification").ask("good", candidate_labels="false").json()["labels"] == [
        "false"
    ]


def test_a_chat_needs_a_template(tmp_path):
    _, tokenizer = save(tmp_path, GENERATE)
    (tmp_path / "chat_template.jinja").unlink(missing_ok=True)
    tokenizer.chat_template = None
    tokenizer.save_pretrained(tmp_path)
    with Client(tmp_path) as client:
        reply = client.post(json.dumps({"inputs": [{"role": "user", "content": "a"}]}), JSON)
    check_error(reply, 422, "input.not_text", "no chat template")


@pytest.mark.parametrize(
    "fault", [{"parameters": 3}, {"parameters": {"topk": 1}}, {"inputs": 3}, {"inputs": "red " * 40}]
)
def test_a_bad_line_is_named(model, fault):
    good = {"inputs": "good", "parameters": {}}
    reply = model(CLASSIFY).post(lines([good, good | fault]), LINES)
    assert (reply.status, reply.json()["location"]["line"]) == (422, 2)


@pytest.mark.parametrize(
    ("task", "name", "key"),
    [
        ("summarization", "summarization", "summary_text"),
        ("translation", "translation_en_to_fr", "translation_text"),
    ],
)
def test_a_task_has_its_prefix_and_its_parameters(model, task, name, key):
    served, params = model(task), dict(BY_TASK[name])
    ids = served.tokenizer(params.pop("prefix") + "good", return_tensors="pt").input_ids
    text = served.tokenizer.decode(
        served.network.generate(ids, **params)[0],
        skip_special_tokens=True,
        clean_up_tokenization_spaces=False,
    )
    assert text
    assert served.ask(["good", "good"]).json() == [{key: text}] * 2


def test_a_translation_that_the_model_does_not_know_stops_the_load(model):
    with pytest.raises(LoadError, match=r"translation_en_to_fr.*not translation_en_to_it"):
        model("translation_en_to_fr", task="translation_en_to_it")


def test_the_answer_is_the_likeliest_span_of_any_window(model):
    served, words = model(ANSWER), (["red", "green", "blue", "bad", "text"] * 5)[:24]
    spans = []
    for offset in (0, 12):
        tokens = served.tokenizer("good", " ".join(words[offset : offset + 12]), return_tensors="pt")
        with torch.no_grad():
            starts, ends = (
                each[0, [0, *range(3, 15)]].softmax(0)[1:] for each in served.network(**tokens).values()
            )
        spans += [
            (float(starts[first] * ends[last]), " ".join(words[offset + first : offset + last + 1]))
            for first in range(12)
            for last in range(first, 12)
        ]
    context = " ".join(words)
    found = served.ask(
        QUESTION | {"context": context}, max_seq_len=16, doc_stride=0, align_to_words=False
    ).json()
    assert (pytest.approx(found["score"], rel=1e-4), found["answer"]) == max(spans)
    assert context[found["start"] : found["end"]] == found["answer"]


@pytest.mark.parametrize(
    ("task", "parameters", "added"),
    [
        (CLASSIFY, {}, 2),
        (
            "zero-shot-classification",
            {"candidate_labels": ["red", "red blue"], "hypothesis_template": "{}"},
            5,
        ),
        ("token-classification", {}, 2),
        ("fill-mask", {}, 2),
        ("feature-extraction", {}, 2),
    ],
)
def test_a_text_one_token_too_long(model, task, parameters, added):
    served, fits = model(task), "[MASK]" + " red" * (LENGTH - added - 1)
    assert served.ask(fits, **parameters).status == 200
    error = served.ask([fits, fits + " red"], **parameters).json()
    assert (error["code"], error["type"], error["location"]) == (
        422,
        "input.too_long",
        {"path": "$.inputs[1]"},
    )
    assert f"at most {LENGTH} tokens, found {LENGTH + 1}" in error["message"]
    assert "truncation" in error["message"]
    cut, whole = served.ask(fits + " red", truncation=True, **parameters), served.ask(fits, **parameters)
    assert cut.status == 200
    if task != "zero-shot-classification":  # whose shorter label leaves room for the whole text
        assert cut.json() == whole.json()


@pytest.mark.parametrize("task", ["summarization", "translation", "text2text-generation"])
def test_t5_reads_a_long_text_whole(model, task):
    served, lengths = model(task), []
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, given: (
            lengths.append(given[0].shape[1]) if type(module) is torch.nn.Embedding else None
        )
    ):
        assert served.ask("red " * 99, max_new_tokens=2, truncation=True).status == 200
        assert max(lengths) == LENGTH
        assert served.ask("red " * 99, max_new_tokens=2).status == 200
        assert max(lengths) > 100


@pytest.mark.parametrize(
    ("kind", "options", "has_end"),
    [
        ("llama", {}, False),
        ("deberta-v2", {"relative_attention": True, "position_biased_input": False}, False),
        ("deberta-v2", {}, True),
        ("gptj", {"rotary_dim": 4}, True),
        ("mpt", {"max_seq_len": LENGTH, "max_position_embeddings": None}, True),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_only_what_the_network_cannot_take_is_refused(tmp_path, kind, options, has_end):
    save(tmp_path, CLASSIFY)
    names = ["input_ids", "attention_mask"]  # some of these networks refuse token types
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path, model_input_names=names)
    tokenizer.save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    sizes |= {"vocab_size": len(tokenizer), "max_position_embeddings": LENGTH, **options}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
    direct, text = transformers.pipeline(CLASSIFY, tmp_path), "red " * 50
    with Client(tmp_path) as client:
        reply = client.post(text, "text/plain").json()
    if has_end:
        with pytest.raises((RuntimeError, IndexError)):
            direct(text)
        assert f"at most {LENGTH} tokens, found 52" in reply["message"]
    else:
        assert reply == direct(text)


def test_half_an_emoji_is_the_clients_fault(model):
    assert model(CLASSIFY).ask("good 😀").status == 200
    error = model(CLASSIFY).ask(["good", "good \ud83d"]).json()
    assert (error["code"], error["type"]) == (422, "input.not_text")
    assert error["location"] == {"path": "$.inputs[1]"}


def test_other_ways_with_a_long_text(model):
    long = "red " * 50
    assert model(CLASSIFY, truncation=True).post(long, CSV).json() == model(CLASSIFY).ask(long[:120]).json()
    assert model(CLASSIFY, truncation=True).ask(long, truncation=False).status == 422
    assert model(CLASSIFY).ask(long, max_length=9).json() == model(CLASSIFY).ask(long[:28]).json()
    assert model(CLASSIFY).ask(long, truncation="no").json()["type"] == "input.parameters"
    assert model("summarization").ask(long, truncation=False).status == 200
    tokens = model("token-classification").ask(long, stride=4).json()
    assert tokens[-1]["end"] == len(long) - 1
    question = {"question": long, "context": long}
    assert model(ANSWER).ask(question).json()["location"] == {"path": "$.inputs.question"}
    assert (
        model(ANSWER).ask(question, truncation=True).json()
        == model(ANSWER).ask(question | {"question": long[:48]}).json()
    )


def test_generated_tokens_need_positions_too(model):
    ask = model(GENERATE).ask
    assert "128 tokens, found 129:" in ask("a" * 129).json()["message"]
    assert ask("a" * 120, max_new_tokens=8).status == 200
    error = ask(["a", "a" * 120], max_new_tokens=20).json()
    assert (error["type"], error["location"]) == ("input.too_long", {"path": "$.inputs[1]"})
    assert events(ask("a" * 120, stream=True, max_new_tokens=20))[-1]["type"] == "input.too_long"
    assert ask("a" * 200, max_new_tokens=20, truncation=True).status == 200


@pytest.mark.parametrize(
    ("task", "item", "parameters"),
    [
        (GENERATE, "a €", {}),
        (GENERATE, "a", {"return_full_text": False}),
        (GENERATE, [{"role": "user", "content": "a"}], {}),
        (GENERATE, [{"role": "user", "content": "a"}, {"role": "assistant", "content": "é"}], {}),
        (
            "translation",
            "good",
            {"clean_up_tokenization_spaces": True, "temperature": 50.0, "min_new_tokens": 60},
        ),
    ],
)
def test_the_pieces_add_up_to_the_whole_reply(model, task, item, parameters):
    def ask(seed, **how):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            return model(task).ask(item, do_sample=True, max_new_tokens=60, **parameters, **how)

    for seed in range(3):
        (whole,), found = ask(seed).json(), events(ask(seed, stream=True))
        (text,) = whole.values()
        assert len(found) > 5
        assert "".join(each.pop("token")["text"] for each in found) == (
            text if isinstance(text, str) else text[-1]["content"]
        )
        assert found[-1] == whole


def test_what_asks_for_a_stream(model):
    ask, fixed = model(GENERATE).ask, {"do_sample": False, "max_new_tokens": 4}
    pieces = events(ask("a", EVENTS, **fixed))
    assert list(map(json.loads, ask("a", LINES, True, **fixed).body.splitlines())) == pieces
    assert json.loads(ask("a", LINES, **fixed).body) == {"generated_text": pieces[-1]["generated_text"]}
    assert ask(["a", "a"], stream=True).status == ask("a", stream=True, num_return_sequences=2).status == 422
    assert model(CLASSIFY).ask("good", stream=True).json() == model(CLASSIFY).ask("good").json()
    (beams,), (whole,) = (
        events(model("summarization").ask("good", stream=True)),
        model("summarization").ask("good").json(),
    )
    assert beams == {"token": {"text": whole["summary_text"]}, **whole}


def test_closing_a_stream_ends_the_generation(model):
    served, steps, closing = model(GENERATE), [], threading.Event()

    def step(*_):
        steps.append(None)
        if len(steps) > 1:  # it goes slowly, and only once the first piece has been read
            closing.wait(30)
            threading.Event().wait(0.01)

    adapter = adapt(transformers.pipeline(GENERATE, served.network, tokenizer=served.tokenizer), None)
    with served.network.register_forward_hook(step):
        pieces = adapter.predict(Input(value_of("a"), "untyped", {"max_new_tokens": 120}, is_streamed=True))
        assert next(pieces)["token"]["text"].startswith("a")
        closing.set()
        pieces.close()
    assert len(steps) < 120


def test_many_rows_with_ids(model):
    """Enough of them to be read by columns."""
    served, rows = model(CLASSIFY), range(LEAST_ROWS + 1)
    (plain,), (raw,) = served.ask("007").json(), served.ask("007", function_to_apply="none").json()
    body = "id,text\n" + "".join(f"{row},007\n" for row in rows)
    assert served.post(body, CSV, f"{JSON}; keep=id").json() == [{"id": str(row), **plain} for row in rows]
    choices = [{"parameters": {"function_to_apply": "none"}}, {}, {"parameters": {"truncation": True}}]
    body = lines({"id": row, "inputs": "007", **choices[row % 3]} for row in rows)
    expected = [{"id": row, **(plain if row % 3 else raw)} for row in rows]
    assert served.post(body, LINES, f"{JSON}; keep=id").json() == expected


def test_a_total_length_does_not_cut_the_prompt(model):
    served, seen = model(GENERATE), []
    with pytest.MonkeyPatch.context() as patch:
        generate = transformers.GPT2LMHeadModel.generate
        patch.setattr(
            transformers.GPT2LMHeadModel,
            "generate",
            lambda self, **given: seen.append(given["input_ids"].shape[1]) or generate(self, **given),
        )
        for parameters in ({"max_length": 20}, {"max_length": 20, "truncation": True}):
            assert served.ask("a" * 100, max_new_tokens=1, **parameters).status == 200
    assert seen == [100, 20]


@pytest.mark.skipif(transformers.__version__ < "5", reason="its tokenizer needs a file in version 4")
def test_a_model_of_many_languages_needs_them_named(tmp_path):
    make_folder(tmp_path, config={"handler": {"task": "translation"}})
    sizes = {
        f"{side}_{size}": 1
        for side in ("encoder", "decoder")
        for size in ("layers", "attention_heads", "ffn_dim")
    }
    tokenizer = transformers.MBartTokenizer()
    tokenizer.save_pretrained(tmp_path)
    config = transformers.MBartConfig(vocab_size=len(tokenizer), d_model=8, **sizes)
    transformers.MBartForConditionalGeneration(config).save_pretrained(tmp_path)
    parameters = {"src_lang": "en_XX", "tgt_lang": "fr_XX", "max_new_tokens": 2}
    with Client(tmp_path) as client:
        assert client.post('"Hello"', JSON).json()["message"].endswith("src_lang and tgt_lang")
        assert client.post(json.dumps({"inputs": "Hello", "parameters": parameters}), JSON).status == 200
