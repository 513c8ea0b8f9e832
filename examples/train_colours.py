"""Train a small network to name colours: python train_colours.py FOLDER (needs TensorFlow 2).

It writes the model twice. FOLDER/colours is a SavedModel that takes any number of colours.
FOLDER/colours.pb is a frozen GraphDef that takes one, so it can be compiled as soon as it is loaded.
"""

from __future__ import annotations

import colorsys
import itertools
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

HUES = [(15, "red"), (45, "orange"), (70, "yellow"), (165, "green"), (195, "cyan"), (260, "blue"), (300, "purple"), (345, "pink")]
NAMES = ["black", "grey", "white", "brown", *(name for _, name in HUES)]
WIDTHS = [3, 32, 32, len(NAMES)]

Layers = list[tuple[Any, Any]]


def name_of(red: float, green: float, blue: float) -> str:
    """Label a colour by rule, for the network to learn from."""
    hue, saturation, value = colorsys.rgb_to_hsv(red / 255, green / 255, blue / 255)
    if value < 0.2:
        return "black"
    if saturation < 0.15:
        return "white" if value > 0.85 else "grey"
    name = next((name for limit, name in HUES if hue * 360 < limit), "red")
    return "brown" if name == "orange" and value < 0.65 else name


def samples(random: np.random.Generator, count: int) -> tuple[Any, Any]:
    """Draw colours evenly by hue, saturation and value, so that greys are not rare."""
    colours = (255 * np.array([colorsys.hsv_to_rgb(*hsv) for hsv in random.random([count, 3])])).astype(np.float32)
    return colours, np.array([NAMES.index(name_of(*colour)) for colour in colours])


def logits(layers: Layers, rgb: Any) -> Any:
    x = rgb / 127.5 - 1
    for number, (kernel, bias) in enumerate(layers):
        with tf.name_scope(f"layer{number}"):
            x = tf.nn.bias_add(tf.matmul(tf.nn.relu(x) if number else x, kernel), bias)
    return x


def predict(layers: Layers, rgb: Any) -> dict[str, Any]:
    probabilities = tf.nn.softmax(logits(layers, rgb), name="probabilities")
    return {
        "name": tf.gather(NAMES, tf.argmax(probabilities, axis=1), name="name"),
        "confidence": tf.reduce_max(probabilities, axis=1, name="confidence"),
    }


def train(random: np.random.Generator) -> Layers:
    layers = [
        (tf.Variable(random.normal(0, (2 / m) ** 0.5, [m, n]).astype(np.float32)), tf.Variable(tf.zeros(n)))
        for m, n in itertools.pairwise(WIDTHS)
    ]
    weights, (colours, labels) = tf.nest.flatten(layers), samples(random, 50_000)
    optimiser = tf.keras.optimizers.Adam(tf.keras.optimizers.schedules.CosineDecay(0.02, 3000))

    def step(rgb: Any, wanted: Any) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(wanted, logits(layers, rgb)))
        optimiser.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    compiled = tf.function(step)
    for batch in random.integers(len(labels), size=[3000, 256]):
        compiled(colours[batch], labels[batch])
    return layers


def main(folder: Path) -> None:
    random = np.random.default_rng(1)
    layers = train(random)
    colours, labels = samples(random, 10_000)
    print(f"accuracy on unseen colours: {np.mean(np.argmax(logits(layers, colours), axis=1) == labels):.1%}")

    module = tf.Module()
    module.layers = layers
    serve = tf.function(lambda rgb: predict(layers, rgb), input_signature=[tf.TensorSpec([None, 3], name="rgb")], autograph=False)
    tf.saved_model.save(module, str(folder / "colours"), signatures=serve)

    frozen = [(kernel.numpy(), bias.numpy()) for kernel, bias in layers]
    with tf.Graph().as_default() as graph:
        predict(frozen, tf.compat.v1.placeholder(tf.float32, [1, 3], "rgb"))
    (folder / "colours.pb").write_bytes(graph.as_graph_def().SerializeToString())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
