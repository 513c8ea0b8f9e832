"""Time one peer on one workload of models.py: python peers.py PEER FOLDER/NAME [SECONDS]

Prints one line of JSON: p50_ms of a warm call in this process, and first_ms from the start of loading to the
first result, with imports and conversion left out. The peers are tf (a session with the default
optimisations), xla (jit_compile), tflite (XNNPACK) and ort (ONNX Runtime, on a model converted by tf2onnx).
"""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import common
import numpy as np
import tensorflow as tf

Inputs = dict[str, np.ndarray]
Call = Callable[[], np.ndarray]
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def session(folder: Path, inputs: Inputs) -> Call:
    """The path that TensorFlow Serving takes: a session over the SavedModel."""
    live = tf.compat.v1.Session(graph=tf.Graph())
    with live.graph.as_default():
        meta = tf.compat.v1.saved_model.load(live, ["serve"], str(folder / "model"))
    signature = meta.signature_def["serving_default"]
    call = live.make_callable(signature.outputs["y"].name, [signature.inputs[name].name for name in inputs])
    return lambda: call(*inputs.values())


def xla(folder: Path, inputs: Inputs) -> Call:
    model = tf.saved_model.load(str(folder / "model"))
    tensors = {name: tf.constant(value) for name, value in inputs.items()}
    compiled = tf.function(lambda feeds: model.serve(**feeds)["y"], jit_compile=True, autograph=False)
    call = compiled.get_concrete_function(tensors)
    return lambda: call(tensors).numpy()


def tflite(folder: Path, inputs: Inputs) -> Call:
    runner = tf.lite.Interpreter(str(folder / "model.tflite"), num_threads=THREADS).get_signature_runner()
    return lambda: runner(**inputs)["y"]


def ort(folder: Path, inputs: Inputs) -> Call:
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    live = onnxruntime.InferenceSession(str(folder / "model.onnx"), options)
    return lambda: live.run(None, inputs)[0]


def convert(peer: str, folder: Path) -> None:
    if peer == "tflite" and not (folder / "model.tflite").exists():
        (folder / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder / "model")).convert())
    if peer == "ort":
        importlib.import_module("onnxruntime")  # before the clock starts
        if not (folder / "model.onnx").exists():
            command = [sys.executable, "-m", "tf2onnx.convert", "--saved-model", str(folder / "model"), "--output", str(folder / "model.onnx")]
            subprocess.run(command, check=True, stdout=sys.stderr)


def measure(peer: str, folder: Path, seconds: float) -> dict[str, float]:
    inputs = dict(np.load(folder / "inputs.npz"))
    convert(peer, folder)
    start = time.perf_counter()
    call = {"tf": session, "xla": xla, "tflite": tflite, "ort": ort}[peer](folder, inputs)
    call()
    first = time.perf_counter() - start
    return {"p50_ms": common.median_ms(call, seconds), "first_ms": first * 1e3}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]) if sys.argv[3:] else 2.0)))
