"""Tiny SavedModels, for the tests that `make tensorflow` runs."""

import keras
import numpy as np
import tensorflow as tf

ROWS = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.5]]


def signature(folder, name="serving_default", /, **inputs):
    """What the SavedModel's own signature function answers, as lists."""
    loaded = tf.saved_model.load(str(folder))
    function = loaded.signatures[name]
    specs = function.structured_input_signature[1]
    outputs = function(**{key: tf.constant(value, specs[key].dtype) for key, value in inputs.items()})
    return {key: np.asarray(tensor).tolist() for key, tensor in outputs.items()}


def export_keras(folder, seed=0):
    keras.utils.set_random_seed(seed)
    rows = keras.Input((3,), name="rows")
    keras.Model(rows, keras.layers.Dense(2)(rows)).export(folder, verbose=False)
    return folder


def save(folder, function, **specs):
    """A model of one function. Each of `specs` is a shape and a dtype."""
    inputs = [tf.TensorSpec(*spec, name=name) for name, spec in specs.items()]
    tf.saved_model.save(tf.Module(), str(folder), tf.function(function, input_signature=inputs))
    return folder


class Words(tf.Module):
    """It reads an asset and a variable."""

    def __init__(self, vocabulary):
        index = tf.lookup.TextFileIndex
        lines = tf.lookup.TextFileInitializer(
            str(vocabulary), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        self.table, self.weights = tf.lookup.StaticHashTable(lines, -1), tf.Variable([0.5, -2.0, 8.0])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.float32)])
    def score(self, word, scale):
        ids = self.table.lookup(word)
        return {"id": ids, "score": tf.gather(self.weights, ids) * scale, "word": word + "!"}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def weigh(self, ids):
        return {"weight": tf.gather(self.weights, ids)}


def save_words(folder, scratch, **methods):
    """`methods` names the method of each signature."""
    vocabulary = scratch / "vocabulary.txt"
    vocabulary.write_text("good\n007\ncafé\n", encoding="utf-8")
    words, methods = Words(vocabulary), methods or {"serving_default": "score", "weigh": "weigh"}
    tf.saved_model.save(words, str(folder), {name: getattr(words, each) for name, each in methods.items()})
    vocabulary.unlink()
    return folder
