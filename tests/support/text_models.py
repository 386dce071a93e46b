"""Tiny Hugging Face models of text, with random weights."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.support.models import make_folder

LENGTH = 32
WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] red green blue ##s good bad text inputs 007 7 , . ' n t".split()  # noqa: SIM905
BY_TASK = {
    "summarization": {
        "prefix": "red ",
        "num_beams": 2,
        "max_new_tokens": 5,
        "suppress_tokens": [0, 1, 2, 3, 4],
    },
    "translation_en_to_fr": {"prefix": "blue ", "num_beams": 1, "max_new_tokens": 6},
}


def _words(folder):
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return transformers.BertTokenizerFast.from_pretrained(folder, model_max_length=LENGTH)


def _bytes():
    """Few enough bytes that they often make characters of two, three and four, and often fail to."""
    split = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    letters = sorted(set(split.pre_tokenize_str("a é€😀")[0][0]))
    tokenizer = Tokenizer(models.BPE({letter: place for place, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = split, decoders.ByteLevel()
    template = "{% for each in messages %}{{ each.content }} {% endfor %}"
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template)


def _network(task, size):
    if task == "text-generation":
        sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 4 * LENGTH}
        config = transformers.GPT2Config(vocab_size=size, bos_token_id=None, eos_token_id=None, **sizes)
        return transformers.GPT2LMHeadModel(config)
    if task in ("text2text-generation", "translation", *BY_TASK):
        sizes = {
            "d_model": 8,
            "d_ff": 8,
            "d_kv": 8,
            "num_layers": 1,
            "num_heads": 1,
            "initializer_factor": 5.0,
        }
        config = transformers.T5Config(
            vocab_size=size, decoder_start_token_id=0, task_specific_params=BY_TASK, **sizes
        )
        return transformers.T5ForConditionalGeneration(config)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(
        vocab_size=size, max_position_embeddings=LENGTH, initializer_range=0.5, **sizes
    )
    kind = {
        "token-classification": "BertForTokenClassification",
        "question-answering": "BertForQuestionAnswering",
        "fill-mask": "BertForMaskedLM",
    }.get(task, "BertForSequenceClassification")
    return getattr(transformers, kind)(config)


def save(folder, task, /, **settings):
    """Returns the network and its tokenizer."""
    tokenizer = _bytes() if task == "text-generation" else _words(folder)
    with torch.random.fork_rng():
        torch.manual_seed(1)
        network = _network(task, len(tokenizer)).eval()
    make_folder(folder, config={"handler": settings})
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return network, tokenizer
