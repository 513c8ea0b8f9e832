"""Time single ops on large tensors beside TensorFlow: those that have no tile kernel, or run on the host.

The data lie in variables, and a call sends one number and gets one back, so the bus counts for little.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import numpy as np
import peers
import tensorflow as tf

tf1 = tf.compat.v1
RANDOM = np.random.default_rng(1)


def held(value: Any) -> tf.Tensor:
    return tf1.Variable(value, use_resource=True)


def noise(x: tf.Tensor, *shape: int, dtype: str = "float32") -> tf.Tensor:
    """Return numbers that depend on the input, so that nothing is computed beforehand."""
    return held((4 * RANDOM.standard_normal(shape)).astype(dtype)) + tf.cast(x, dtype)


def definite(x: tf.Tensor, n: int) -> tf.Tensor:
    root = RANDOM.standard_normal((n, n))
    return held((root @ root.T / n + np.eye(n)).astype("float32")) + x


def photo(encode: Callable[[tf.Tensor], tf.Tensor] = tf.identity) -> tf.Tensor:
    rows, columns, channels = np.mgrid[:375, :500, 1:4]
    pixels = 128 + 90 * np.sin(columns / 17 + channels) * np.cos(rows / 23 * channels) + RANDOM.normal(0, 6, rows.shape)
    return held(encode(pixels.astype("uint8")))


def resized(method: str, height: int, width: int, side: int) -> Callable[[tf.Tensor], tf.Tensor]:
    return lambda x: tf.image.resize(noise(x, 1, height, width, 3), [side, side], method)


def sentences(count: int) -> tf.Tensor:
    return held(["".join(RANDOM.choice(list("abcdefgh "), 240)) for _ in range(count)])


def sparse_lookup(x: tf.Tensor) -> tf.Tensor:
    cells = np.argwhere(RANDOM.random((1024, 50)) < 0.4)
    ids = tf.SparseTensor(cells, held(RANDOM.integers(0, 50000, len(cells))) + tf.cast(x, "int64"), [1024, 50])
    return tf.nn.embedding_lookup_sparse(held(RANDOM.random((50000, 64), "float32")), ids, None, "mean")


CASES: dict[str, tuple[str, Callable[[tf.Tensor], tf.Tensor]]] = {
    "float64": ("A float64 product, 512x512", lambda x: noise(x, 512, 512, dtype="float64") @ noise(x, 512, 512, dtype="float64")),
    "int32": ("An int32 product, 512x512", lambda x: noise(x, 512, 512, dtype="int32") @ noise(x, 512, 512, dtype="int32")),
    "top_k": ("The top 10 of 64 rows of 32,000", lambda x: tf.math.top_k(noise(x, 64, 32000), 10)[1]),
    "stft": ("800 frames of an STFT of 512", lambda x: tf.abs(tf.signal.stft(noise(x, 2, 64240), 400, 160, 512))),
    "normal": ("A million normal numbers", lambda x: tf.random.normal([1000, 1000]) + x),
    "lookup": ("A sparse lookup of 20,000 embeddings", sparse_lookup),
    "split": ("Splitting and hashing 500 sentences", lambda x: tf.strings.to_hash_bucket_fast(tf.strings.split(sentences(500)).values, 99)),
    "regex": ("A regular expression on 1,000 sentences", lambda x: tf.strings.regex_full_match(sentences(1000), ".*ab[c-f]+.*")),
    "jpeg": ("Decoding a JPEG of 500x375", lambda x: tf.io.decode_jpeg(photo(tf.io.encode_jpeg))),
    "png": ("Decoding a PNG of 500x375", lambda x: tf.io.decode_png(photo(tf.io.encode_png))),
    "to_jpeg": ("Encoding a JPEG of 500x375", lambda x: tf.strings.length(tf.io.encode_jpeg(photo()))),
    "bicubic": ("A bicubic resize of 500x375 to 600x600", resized("bicubic", 375, 500, 600)),
    "area": ("An area resize of 1280x720 to 224x224", resized("area", 720, 1280, 224)),
    "lgamma": ("`lgamma` of a million numbers", lambda x: tf.math.lgamma(tf.abs(noise(x, 1000, 1000)))),
    "digamma": ("`digamma` of a million numbers", lambda x: tf.math.digamma(tf.abs(noise(x, 1000, 1000)))),
    "erfinv": ("`erfinv` of a million numbers", lambda x: tf.math.erfinv(tf.tanh(noise(x, 1000, 1000) / 8))),
    "bessel": ("`bessel_i0e` of a million numbers", lambda x: tf.math.bessel_i0e(noise(x, 1000, 1000))),
    "igamma": ("`igamma` of 100,000 pairs", lambda x: tf.math.igamma(tf.abs(noise(x, 100000)), tf.abs(noise(x, 100000)))),
    "ctc": ("Greedy CTC decoding of 6 MB of logits", lambda x: tf.nn.ctc_greedy_decoder(noise(x, 200, 8, 1000), [200] * 8)[1]),
    "prime": ("16 Fourier transforms of 10,007", lambda x: tf.abs(tf.signal.fft(tf.cast(noise(x, 16, 10007), "complex64")))),
    "cholesky": ("Cholesky's factor, 400x400", lambda x: tf.linalg.cholesky(definite(x, 400))),
    "solve": ("Solving 300x300 for 50 columns", lambda x: tf.linalg.solve(definite(x, 300), noise(x, 300, 50))),
    "inverse": ("An inverse, 300x300", lambda x: tf.linalg.inv(definite(x, 300))),
    "inverses": ("10,000 inverses, 4x4", lambda x: tf.linalg.inv(noise(x, 10000, 4, 4))),
    "determinant": ("A determinant, 400x400", lambda x: tf.linalg.slogdet(definite(x, 400))[1]),
    "qr": ("QR factors, 300x200", lambda x: tf.linalg.qr(noise(x, 300, 200))[0]),
    "svd": ("Singular vectors, 128x128", lambda x: tf.linalg.svd(noise(x, 128, 128))[1]),
    "svds": ("3,000 sets of singular vectors, 3x3", lambda x: tf.linalg.svd(noise(x, 3000, 3, 3))[1]),
    "eigh": ("Symmetric eigenvectors, 128x128", lambda x: tf.linalg.eigh(definite(x, 128))[1]),
}


def save(build: Callable[[tf.Tensor], tf.Tensor], folder: Path) -> None:
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [])
        y = tf.reduce_max(tf.cast(build(x), tf.float32)) + x
        session.run(tf1.global_variables_initializer())
        tf1.saved_model.simple_save(session, str(folder / "model"), {"x": x}, {"y": y})


def main() -> None:
    parser = common.options(__doc__, list(CASES))
    parser.add_argument("--seconds", type=float, default=1, help="how long to time each runtime for")
    args = parser.parse_args()
    trestle, inputs, rows = common.binary(args.trestle), {"x": np.zeros((), "float32")}, []
    for name in args.workloads:
        print(f"timing {name}", file=sys.stderr)
        title, build = CASES[name]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            save(build, folder)
            np.savez(folder / "inputs.npz", x=inputs["x"])
            theirs = common.median_ms(peers.session(folder, inputs), args.seconds)
            ours = common.bench(trestle, folder / "model", folder, f"--duration={args.seconds}s")["p50_ms"]
        rows.append([title, common.number(theirs), common.number(ours), f"{theirs / ours:.2f}"])
    common.publish("single ops", ["Op", "TensorFlow", "Trestle", "Ratio"], rows, args.update)


if __name__ == "__main__":
    main()
