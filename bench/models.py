"""Write the benchmark workloads: python models.py FOLDER [NAME...]

Each becomes FOLDER/NAME/{model/, inputs.npz, want.npz}: a SavedModel with seeded random
weights, the inputs of its serving_default signature, and TensorFlow's outputs on the first call.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

Inputs = dict[str, np.ndarray]
Workload = tuple[Callable[..., tf.Tensor], list[tf.Variable], Inputs]


def normal(*shape: int) -> np.ndarray:
    return np.random.standard_normal(shape).astype(np.float32)


def variables_of(model: keras.Model) -> list[tf.Variable]:
    return [variable.value for variable in model.variables]


def inference(model: keras.Model, inputs: Inputs) -> Workload:
    def call(**feeds: tf.Tensor) -> tf.Tensor:
        ordered = [feeds[name] for name in inputs]
        return model(ordered if len(ordered) > 1 else ordered[0], training=False)

    return call, variables_of(model), inputs


def fitted_classifier(build: Callable[..., keras.Model], size: int) -> keras.Model:
    model = build(weights=None, classifier_activation=None, input_shape=(size, size, 3))
    # Fit the batch-norm statistics to data, or random weights make every activation vanish.
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(normal(4, size, size, 3), training=True)
    return model


def image_classifier(build: Callable[..., keras.Model], batch: int = 1, size: int = 224) -> Workload:
    return inference(fitted_classifier(build, size), {"image": normal(batch, size, size, 3)})


def unet() -> Workload:
    """A U-Net of three levels with group norm, on one image of 128x128."""

    def block(x: keras.KerasTensor, width: int) -> keras.KerasTensor:
        for _ in range(2):
            x = layers.Activation("silu")(layers.GroupNormalization(8)(layers.Conv2D(width, 3, padding="same")(x)))
        return x

    image = keras.Input([128, 128, 3])
    x, skips = image, []
    for width in (32, 64, 128):
        skips.append(block(x, width))
        x = layers.MaxPool2D()(skips[-1])
    x = block(x, 256)
    for skip in reversed(skips):
        x = block(layers.Concatenate()([layers.UpSampling2D()(x), skip]), skip.shape[-1])
    return inference(keras.Model(image, layers.Conv2D(3, 1)(x)), {"image": normal(1, 128, 128, 3)})


def text_cnn() -> Workload:
    """Windows of 3, 4 and 5 over 8 sentences of 100 tokens."""
    tokens = keras.Input([100], dtype="int32")
    x = layers.Embedding(20000, 128)(tokens)
    x = layers.Concatenate()([layers.GlobalMaxPool1D()(layers.Conv1D(128, taps, activation="relu")(x)) for taps in (3, 4, 5)])
    return inference(keras.Model(tokens, layers.Dense(4)(x)), {"tokens": np.random.randint(0, 20000, [8, 100]).astype(np.int32)})


def speech() -> Workload:
    """Eight separable convolutions with windows of 33 to 75, over 300 frames."""
    stack = [layers.SeparableConv1D(256, taps, padding="same", activation="relu", depthwise_initializer="he_normal") for taps in range(33, 76, 6)]
    return inference(keras.Sequential([keras.Input([300, 64]), *stack, layers.Dense(29)]), {"frames": normal(1, 300, 64)})


def gru(batch: int) -> Workload:
    """Two recurrent layers of width 128 over 64 frames."""
    stack = [keras.Input([64, 40]), layers.GRU(128, return_sequences=True), layers.GRU(128), layers.Dense(12)]
    return inference(keras.Sequential(stack), {"frames": normal(batch, 64, 40)})


def encoder() -> keras.Model:
    """An encoder of DistilBERT's size: 6 layers, width 768, 128 tokens."""
    tokens = keras.Input([128], dtype="int32")
    x = layers.LayerNormalization()(layers.Embedding(8192, 768)(tokens))
    for _ in range(6):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(768)(layers.Dense(3072, activation="gelu")(x)))
    return keras.Model(tokens, layers.Dense(768, activation="tanh")(x[:, 0]))


def bert() -> Workload:
    return inference(encoder(), {"tokens": np.random.randint(0, 8192, [1, 128]).astype(np.int32)})


def lstm() -> Workload:
    """Two recurrent layers of width 256 over 100 frames: While loops of small products."""
    stack = [keras.Input([100, 80]), layers.LSTM(256, return_sequences=True), layers.LSTM(256), layers.Dense(32)]
    return inference(keras.Sequential(stack), {"frames": normal(1, 100, 80)})


def recommender() -> Workload:
    """26 embedding tables, pairwise interactions and two MLPs, on a batch of 256."""
    dense, ids = keras.Input([13]), keras.Input([26], dtype="int32")
    bottom = layers.Dense(32, activation="relu")(layers.Dense(256, activation="relu")(dense))
    features = keras.ops.stack([bottom] + [layers.Embedding(10000, 32)(ids[:, i]) for i in range(26)], axis=1)
    pairs = layers.Flatten()(keras.ops.matmul(features, keras.ops.transpose(features, [0, 2, 1])))
    x = layers.Concatenate()([bottom, pairs])
    for width in (512, 256):
        x = layers.Dense(width, activation="relu")(x)
    model = keras.Model([dense, ids], layers.Dense(1, activation="sigmoid")(x))
    return inference(model, {"dense": normal(256, 13), "ids": np.random.randint(0, 10000, [256, 26]).astype(np.int32)})


def dense(batch: int = 128, width: int = 1024) -> Workload:
    """Eight layers of one width. By default they are 2.15 GFLOP of plain matrix product."""
    stack = [layers.Dense(width, activation="relu", kernel_initializer="he_normal") for _ in range(8)]
    return inference(keras.Sequential([keras.Input([width]), *stack, layers.Dense(8)]), {"x": normal(batch, width)})


def nbody() -> Workload:
    """Pairwise forces among 2048 bodies: broadcasts and reductions that only fusion makes fast."""

    def call(position: tf.Tensor, mass: tf.Tensor) -> tf.Tensor:
        deltas = [axis[None, :] - axis[:, None] for axis in tf.unstack(position, axis=1)]
        inverse = tf.math.rsqrt(tf.add_n([delta * delta for delta in deltas]) + 0.01)
        pull = mass[None, :] * inverse * inverse * inverse
        return tf.stack([tf.reduce_sum(pull * delta, axis=1) for delta in deltas], axis=1)

    return call, [], {"position": normal(2048, 3), "mass": np.abs(normal(2048))}


def train_cnn() -> Workload:
    """One SGD step of a small convolutional net with batch norm, on 32 images of 32x32."""
    stack: list[object] = [keras.Input([32, 32, 3])]
    for width in (32, 64, 128):
        stack += [layers.Conv2D(width, 3, padding="same"), layers.BatchNormalization(), layers.ReLU(), layers.MaxPool2D()]
    model = keras.Sequential([*stack, layers.Flatten(), layers.Dense(10)])
    weights = [variable.value for variable in model.trainable_variables]

    def call(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = model(images, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(1e-4 * gradient)
        return loss

    labels = np.random.randint(0, 10, [32]).astype(np.int32)
    return call, variables_of(model), {"images": normal(32, 32, 32, 3), "labels": labels}


def tiny() -> Workload:
    """Almost no arithmetic: measures the cost of one call."""
    return inference(keras.Sequential([keras.Input([16]), layers.Dense(32, "relu"), layers.Dense(4)]), {"x": normal(1, 16)})


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "resnet50": lambda: image_classifier(keras.applications.ResNet50),
    "mobilenet_v2": lambda: image_classifier(keras.applications.MobileNetV2),
    **{build.__name__: build for build in (bert, lstm, recommender, dense, nbody, train_cnn, tiny, unet, text_cnn, speech)},
    "densenet121": lambda: image_classifier(keras.applications.DenseNet121),
    "inception_v3": lambda: image_classifier(keras.applications.InceptionV3, size=299),
    "efficientnet_b0": lambda: image_classifier(keras.applications.EfficientNetB0),
    "mobilenet_v3": lambda: image_classifier(keras.applications.MobileNetV3Large),
    "convnext_tiny": lambda: image_classifier(keras.applications.ConvNeXtTiny),
    "mobilenet_v2_8": lambda: image_classifier(keras.applications.MobileNetV2, batch=8),
    **{f"gru_{batch}": partial(gru, batch) for batch in (1, 32)},
    **{f"dense_{batch}x{width}": partial(dense, batch, width) for batch in (1, 8, 16) for width in (200, 1024)},
}


def write(name: str, folder: Path) -> None:
    keras.utils.set_random_seed(1)
    call, variables, inputs = WORKLOADS[name]()
    specs = {key: tf.TensorSpec(value.shape, value.dtype, key) for key, value in inputs.items()}
    module = tf.Module()
    module.weights = variables
    module.serve = tf.function(lambda **feeds: {"y": call(**feeds)}, autograph=False)
    tf.saved_model.save(module, str(folder / "model"), signatures=module.serve.get_concrete_function(**specs))
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "want.npz", y=module.serve(**inputs)["y"].numpy())


if __name__ == "__main__":
    for workload in sys.argv[2:] or WORKLOADS:
        write(workload, Path(sys.argv[1]) / workload)
