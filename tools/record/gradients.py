"""Record gradients.jsonl, for control flow and whole models, and gradients_of_ops.jsonl.

Every function's results pass through a sine, so that each element gets a gradient of its own.
A case whose name ends in "edge" is at a point where the op has no derivative, or is given none.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from cases import ObjectReplay, Replay, Step, Suite
from programs_common import INIT, add_init, current_graph, rand, tf1, uniform, v1_control_flow

raw = tf.raw_ops
Row = tuple[Any, ...]  # a name, a function and its arguments


class LiveReplay(Replay):
    """The graph as it was built. TensorFlow cannot differentiate the loops of one that it has read back."""

    def __init__(self, step: Step) -> None:
        graph = tf1.get_default_graph()
        ys, xs = ([graph.get_tensor_by_name(name + ":0") for name in names] for names in (step.grad, step.wrt))
        self.gradients = [tf.convert_to_tensor(g) for g in tf.gradients(ys, xs, unconnected_gradients="zero")]
        self.session = tf1.Session()

    def run(self, step: Step) -> dict[str, Any]:
        if not step.wrt:
            return super().run(step)
        feeds = {name + ":0": value for name, value in step.feeds.items()}
        return dict(zip(step.wrt, self.session.run(self.gradients, feeds), strict=True))


def node_of(variable: tf.Variable) -> str:
    """Keras saves each variable twice, and its signatures use the second."""
    return variable.name.removesuffix(":0") + "_1"


class TapeReplay(ObjectReplay):
    """A SavedModel, differentiated with respect to its inputs and its variables."""

    def run(self, step: Step) -> dict[str, Any]:
        function = self.model.signatures[step.signature]
        inputs = {name: tf.constant(value) for name, value in step.feeds.items()}
        named = {node_of(v): v for v in function.variables} | inputs
        with tf.GradientTape() as tape:
            tape.watch([named[name] for name in step.wrt])
            outputs = function(**inputs)
        gradients = tape.gradient([outputs[name] for name in step.grad], {name: named[name] for name in step.wrt})
        return {name: tf.convert_to_tensor(value).numpy() for name, value in gradients.items()}


def record(suite: Suite, name: str, function: Callable[..., Any], *args: np.ndarray) -> None:
    """Record the gradients of a function for its arguments and for the variables that it makes."""
    with tf.Graph().as_default():
        feeds = {f"x{i}": arg for i, arg in enumerate(args)}
        results = tf.nest.flatten(function(*(tf1.placeholder(v.dtype, v.shape, n) for n, v in feeds.items())))
        ys = [tf.sin(y, name=f"y{i}").op.name for i, y in enumerate(results) if y.dtype.is_floating]
        variables = [v.op.name for v in tf1.global_variables()]
        if variables:
            add_init()
        step = Step(feeds, grad=ys, wrt=[n for n, v in feeds.items() if v.dtype.kind == "f"] + variables)
        suite.add(name, current_graph(), [INIT, step] if variables else [step], oracle=LiveReplay(step))


def x(*shape: int) -> np.ndarray:
    return np.asarray(np.round(rand(*shape).astype(np.float64), 3))


def between(low: float, high: float, *shape: int) -> np.ndarray:
    return np.round(uniform(low, high, *shape).astype(np.float64), 3)


def at(*values: Any) -> np.ndarray:
    return np.array(values, np.float64)


def op(name: str, *inputs: str, **fixed: Any) -> Callable[..., Any]:
    """Return a function that gives its arguments to the named inputs of a raw op."""
    return lambda *args: getattr(raw, name)(**dict(zip(inputs, args, strict=True)), **fixed)


def elementwise() -> Iterator[Row]:
    anywhere = "Neg Abs Square Exp Expm1 Sin Cos Tan Atan Sinh Cosh Asinh Erf Erfc Tanh Sigmoid Floor Ceil Rint Round Sign"
    for name in anywhere.split():
        yield name, op(name, "x"), x(3)
    for name in "Log Log1p Asin Acos Atanh Sqrt Rsqrt Reciprocal Erfinv Ndtri Lgamma Digamma".split():
        yield name, op(name, "x"), between(0.2, 0.8, 3)
    yield "Acosh", tf.acosh, between(1.5, 3, 3)
    for name in "Relu Relu6 Elu Selu LeakyRelu Softplus Softsign".split():
        yield name, op(name, "features"), at(-1.5, 0.5, 7)
        yield f"{name} edge", op(name, "features"), at(0, 6)
    pairs = "Add AddV2 Sub Mul MulNoNan Div RealDiv DivNoNan FloorMod Maximum Minimum Pow SquaredDifference Atan2"
    for name in [*pairs.split(), "Xlogy", "Xlog1py", "Xdivy"]:
        yield name, op(name, "x", "y"), between(0.5, 3, 2, 1), between(0.5, 2, 3)
    for name in "MulNoNan DivNoNan Maximum Minimum".split():
        yield f"{name} edge", op(name, "x", "y"), at(0, 1, 0, 2), at(0, 0, 1, 2)
    for name in "Xlogy Xlog1py Xdivy".split():
        yield f"{name} edge", op(name, "x", "y"), at(0, 0), at(0, 2)
    yield "Pow edge", tf.pow, at(0, -2, 0), at(2, 3, 1)
    yield "Abs edge", tf.abs, at(0)
    yield "AddN", lambda a, b: tf.add_n([a, b, a]), x(2), x(2)
    yield "Select", lambda a, b: raw.Select(condition=[True, False], x=a, y=b), x(2, 2), x(2, 2)
    yield "SelectV2", lambda a, b: tf.where([[True], [False]], a, b), x(3), x()
    clip = op("ClipByValue", "t", "clip_value_min", "clip_value_max")
    yield "ClipByValue", clip, at(-2, 0.3, 2), at(-1, -1, -1), at(1, 1, 1)
    yield "ClipByValue edge", clip, at(-1, 1), at(-1, -1), at(1, 1)
    yield "Cast", lambda a: tf.cast(a, tf.float64), rand(3)
    yield "CheckNumerics", lambda a: tf.debugging.check_numerics(a, "a"), x(2)
    yield "StopGradient edge", lambda a: a * tf.stop_gradient(tf.math.zeta(a, a)), between(2, 3, 2)
    yield "IdentityN", lambda a, b: tf.identity_n([a, b])[1], x(2), x(2)
    yield "complex", lambda a, b: [tf.abs(z := tf.exp(tf.complex(a, b)) * tf.complex(b, a)), tf.math.imag(z)], x(2), x(2)
    yield "Angle", lambda a, b: tf.math.angle(tf.math.conj(tf.complex(a, b))), x(2), x(2)
    for name in "Tanh Sigmoid Sqrt Rsqrt Reciprocal".split():
        yield f"{name}Grad", op(f"{name}Grad", "y", "dy"), between(0.3, 1, 2), x(2)


def reductions() -> Iterator[Row]:
    for name in "Sum Mean Max Min Prod EuclideanNorm".split():
        yield name, op(name, "input", axis=[0, -1]), x(2, 3, 2)
        yield f"{name} kept", op(name, "input", axis=1, keep_dims=True), x(2, 3)
    for name in "Max Min Prod".split():
        yield f"{name} edge", op(name, "input", axis=1), at([2, 2, 0], [0, 0, 3], [1, 1, 1])
    for name in "Cumsum Cumprod".split():
        yield name, op(name, "x", axis=1), x(2, 3)
        yield f"{name} backwards", op(name, "x", axis=0, exclusive=True, reverse=True), x(3, 2)
    yield "Cumprod edge", tf.math.cumprod, at(2, 0, 3)
    for name in "Sum Mean Max Min".split():
        yield f"Segment{name}", op(f"Segment{name}", "data", segment_ids=[0, 0, 2]), x(3, 2)
    for name in "Sum Max".split():
        yield f"UnsortedSegment{name}", op(f"UnsortedSegment{name}", "data", segment_ids=[1, -1, 0, 1], num_segments=2), x(4, 2)


def arrays() -> Iterator[Row]:
    yield "Reshape", lambda a: tf.squeeze(tf.expand_dims(tf.reshape(a, [3, 2]), 0)), x(2, 3)
    yield "EnsureShape", lambda a: tf.ensure_shape(a, [2]), x(2)
    yield "BroadcastTo", lambda a: tf.broadcast_to(a, [2, 2, 3]), x(2, 1)
    yield "Fill", lambda a: tf.fill([2, 2], a), x()
    yield "Transpose", lambda a: tf.transpose(a, [1, 2, 0]), x(2, 3, 2)
    yield "Roll", lambda a: tf.roll(a, [1, -1], [0, 1]), x(3, 3)
    yield "Tile", lambda a: tf.tile(a, [2, 3]), x(2, 2)
    yield "Pack", lambda a, b: tf.stack([a, b], -1), x(2, 3), x(2, 3)
    yield "Unpack", lambda a: tf.unstack(a, axis=1)[:2], x(2, 3)
    yield "ConcatV2", lambda a, b: tf.concat([a, b, a], -1), x(2, 1), x(2, 2)
    yield "Concat", lambda a, b: raw.Concat(concat_dim=0, values=[a, b]), x(1, 2), x(2, 2)
    yield "Split", lambda a: tf.split(a, 2, 1)[1], x(2, 4)
    yield "SplitV", lambda a: tf.split(a, [1, -1], 0), x(3, 2)
    yield "Pad", lambda a: tf.pad(a, [[1, 0], [2, 1]]), x(2, 2)
    yield "PadV2", lambda a: tf.pad(a, [[1, 2]], constant_values=3), x(2)
    for mode in ("REFLECT", "SYMMETRIC"):
        yield f"MirrorPad {mode}", op("MirrorPad", "input", paddings=[[1, 0], [2, 1]], mode=mode), x(2, 3)
    yield "ReverseV2", lambda a: tf.reverse(a, [1]), x(2, 3)
    yield "ReverseSequence", lambda a: tf.reverse_sequence(a, [2, 3], 1, 0), x(2, 3)
    yield "SpaceToDepth", lambda a: tf.nn.space_to_depth(a, 2), x(1, 2, 4, 1)
    yield "DepthToSpace", lambda a: tf.nn.depth_to_space(a, 2), x(1, 1, 2, 4)
    yield "SpaceToBatchND", lambda a: tf.space_to_batch(a, [2], [[1, 0]]), x(1, 3, 2)
    yield "BatchToSpaceND", lambda a: tf.batch_to_space(a, [2], [[0, 1]]), x(2, 2, 2)
    yield "MatrixBandPart", lambda a: tf.linalg.band_part(a, 1, 0), x(3, 3)
    yield "Diag", lambda a: tf.linalg.tensor_diag_part(tf.linalg.tensor_diag(a) + 1), x(3)
    yield "MatrixDiagV3", lambda a: tf.linalg.diag(a, k=1), x(2, 2)
    yield "MatrixDiagPartV3", lambda a: tf.linalg.diag_part(a, k=(-1, 0)), x(3, 3)
    yield "MatrixSetDiagV3", tf.linalg.set_diag, x(2, 3), x(2)
    yield "Slice", lambda a: tf.slice(a, [1, 0], [-1, 2]), x(3, 3)
    yield "StridedSlice", lambda a: a[::-2, None, 1, ...], x(3, 2, 2)
    yield "Gather", op("Gather", "params", indices=[[2, 0], [2, 2]]), x(3, 2)
    yield "GatherV2", lambda a: tf.gather(a, [1, 1, 0], axis=-1), x(2, 3)
    yield "GatherV2 batched", lambda a: tf.gather(a, [[1, 1], [0, 2]], axis=2, batch_dims=1), x(2, 2, 3)
    yield "GatherNd", lambda a: tf.gather_nd(a, [[1, 0], [1, 0], [0, 1]]), x(2, 2, 2)
    yield "ScatterNd", lambda a: tf.scatter_nd([[2], [0], [2]], a, [3, 2]), x(3, 2)
    for name in "Add Sub Update".split():
        yield f"TensorScatter{name}", op(f"TensorScatter{name}", "tensor", "updates", indices=[[2], [0]]), x(3, 2), x(2, 2)
    yield "TopKV2", lambda a: tf.math.top_k(a, 2), x(2, 2, 3)
    yield "TopKV2 edge", lambda a: tf.math.top_k(a, 2), at(1, 2, 1)
    yield "DynamicPartition", lambda a: tf.dynamic_partition(a, [1, 0, 1], 2), x(3, 2)
    yield "DynamicStitch", lambda a, b: tf.dynamic_stitch([[2, 0], [1]], [a, b]), x(2, 2), x(1, 2)


def networks() -> Iterator[Row]:
    for a in (False, True):
        for b in (False, True):
            yield f"MatMul {a} {b}", op("MatMul", "a", "b", transpose_a=a, transpose_b=b), x(2, 2), x(2, 2)
    yield "BatchMatMul", op("BatchMatMul", "x", "y", adj_x=True), x(2, 3, 1), x(2, 3, 2)
    yield "BatchMatMulV2", op("BatchMatMulV2", "x", "y", adj_y=True), x(2, 1, 1, 3), x(2, 2, 3)
    yield "BatchMatMulV3", op("BatchMatMulV3", "x", "y", Tout=tf.float64), x(2, 1, 3), x(3, 2)
    for equation, *shapes in (
        ("abc,cd->abd", (2, 1, 3), (3, 2)),
        ("...ab,...bc->...ac", (2, 1, 2, 2), (3, 2, 1)),
        ("...a,ab->...b", (2, 2, 3), (3, 2)),
        ("ab,bc->c", (2, 3), (3, 2)),
        ("aab,b->a", (2, 2, 3), (3,)),
        ("aa->", (3, 3)),
        ("...ab->b...", (2, 2, 3)),
    ):
        yield f"Einsum {equation}", lambda *v, e=equation: raw.Einsum(inputs=v, equation=e), *(x(*s) for s in shapes)
    yield "BiasAdd", tf.nn.bias_add, x(2, 2, 3), x(3)
    yield "BiasAdd NCHW", lambda a, b: tf.nn.bias_add(a, b, "NCHW"), x(1, 2, 3, 1), x(2)
    yield "L2Loss", tf.nn.l2_loss, x(3)
    yield "Softmax", tf.nn.softmax, x(2, 3)
    yield "LogSoftmax", tf.nn.log_softmax, x(2, 3)
    yield "SoftmaxCrossEntropy", lambda a, b: tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(b), a), x(2, 3), x(2, 3)
    yield "SparseSoftmaxCrossEntropy", op("SparseSoftmaxCrossEntropyWithLogits", "features", labels=[2, 0]), x(2, 3)
    yield "Conv2D", lambda a, b: tf.nn.conv2d(a, b, 2, "SAME"), x(1, 4, 3, 2), x(2, 2, 2, 1)
    yield "Conv2D padded", lambda a, b: tf.nn.conv2d(a, b, 1, [[0, 0], [1, 0], [0, 1], [0, 0]]), x(1, 2, 2, 1), x(2, 2, 1, 2)
    yield "Conv2DBackpropInput", lambda a, b: tf.nn.conv2d_transpose(a, b, [1, 4, 4, 1], 2), x(1, 2, 2, 2), x(2, 2, 1, 2)
    yield "Conv3D", lambda a, b: tf.nn.conv3d(a, b, [1] * 5, "VALID"), x(1, 2, 2, 3, 1), x(2, 1, 2, 1, 2)
    yield "Conv3DBackpropInputV2", lambda a, b: tf.nn.conv3d_transpose(a, b, [1, 2, 2, 2, 1], 1), x(1, 2, 2, 2, 1), x(2, 1, 2, 1, 1)
    yield "DepthwiseConv2dNative", lambda a, b: tf.nn.depthwise_conv2d(a, b, [1] * 4, "SAME"), x(1, 2, 3, 2), x(2, 2, 2, 2)
    window = {"ksize": [1, 2, 2, 1], "strides": [1, 1, 2, 1], "padding": "SAME"}
    volume = {"ksize": [1, 2, 1, 2, 1], "strides": [1] * 5, "padding": "SAME"}
    yield "AvgPool", op("AvgPool", "value", **window), x(1, 2, 3, 2)
    yield "AvgPool3D", op("AvgPool3D", "input", **volume), rand(1, 2, 2, 2, 1)
    for name in "MaxPool MaxPoolV2 MaxPoolWithArgmax".split():
        yield name, op(name, "input", **window), rand(1, 2, 3, 2)
    yield "MaxPool edge", op("MaxPool", "input", **window), np.ones((1, 2, 3, 1), np.float32)
    yield "MaxPool3D", op("MaxPool3D", "input", **volume), rand(1, 2, 2, 2, 1)
    patches = {"ksizes": [1, 2, 2, 1], "strides": [1, 1, 2, 1], "rates": [1] * 4, "padding": "SAME"}
    yield "ExtractImagePatches", op("ExtractImagePatches", "images", **patches), x(1, 2, 3, 2)
    yield "LRN", lambda a: tf.nn.local_response_normalization(a, 1), rand(1, 1, 2, 4)
    for name in "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3".split():
        for training in (False, True):
            norm = op(name, "x", "scale", "offset", mean=rand(2), variance=uniform(1, 2, 2), is_training=training)
            yield f"{name} {training}", lambda *v, f=norm: f(*v)[0], rand(2, 1, 2, 2), rand(2), rand(2)
    for name in "ResizeBilinear ResizeBicubic ResizeNearestNeighbor".split():
        yield name, op(name, "images", size=[3, 2], half_pixel_centers=True), rand(1, 2, 3, 1)
    crop = op("CropAndResize", "image", "boxes", box_ind=[0], crop_size=[2, 2])
    yield "CropAndResize", crop, rand(1, 3, 3, 1), np.array([[0.1, 0.2, 0.8, 0.7]], np.float32)


def others() -> Iterator[Row]:
    for adjoint in (False, True):
        yield f"MatrixInverse {adjoint}", op("MatrixInverse", "input", adjoint=adjoint), x(2, 2) + 3 * np.eye(2)
        yield f"MatrixSolve {adjoint}", op("MatrixSolve", "matrix", "rhs", adjoint=adjoint), x(2, 2) + 3 * np.eye(2), x(2, 1)
    yield "MatrixDeterminant", tf.linalg.det, x(2, 2, 2)
    yield "Cross", tf.linalg.cross, x(3), x(3)
    for name in "Sum Mean SqrtN".split():
        yield f"SparseSegment{name}", op(f"SparseSegment{name}", "data", indices=[2, 0, 2], segment_ids=[0, 0, 1]), x(3, 2)
    wide, low, high = np.array([[-2, 0.3], [0.6, 2]], np.float32), np.array(-1, np.float32), np.array(1, np.float32)
    yield "FakeQuantWithMinMaxArgs edge", op("FakeQuantWithMinMaxArgs", "inputs", min=-1, max=1), wide
    yield "FakeQuantWithMinMaxVars edge", op("FakeQuantWithMinMaxVars", "inputs", "min", "max"), wide, low, high
    for name in ("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4"):
        yield f"{name} edge", op(name, "input", input_min=-1, input_max=1, range_given=True), wide


def recurrence(h: tf.Tensor, w: tf.Tensor, trips: Any = 3) -> tf.Tensor:
    return tf.while_loop(lambda i, _: i < trips, lambda i, v: (i + 1, tf.tanh(v @ w) + h), (0, h))[1]


def with_variable(resource: bool, gather: bool = False) -> Callable[[tf.Tensor], Any]:
    def function(h: tf.Tensor) -> Any:
        w = tf1.get_variable("w", initializer=x(2, 2), use_resource=resource)
        return [recurrence(h, w), tf.gather(w, [1, 1]) if gather else h]

    return function


def counted_by_variable(h: tf.Tensor, w: tf.Tensor) -> tf.Tensor:
    """The trips cannot be counted beforehand, nor the body run again, as each changes the variable."""
    count = tf1.get_variable("count", initializer=np.int32(0), use_resource=True, collections=["counters"])

    def body(_: tf.Tensor, v: tf.Tensor) -> Any:
        trips = count.assign_add(1) + 0
        return trips, tf.tanh(v @ w) * tf.cast(trips, v.dtype)

    with tf.control_dependencies([count.assign(0)]):
        return tf.while_loop(lambda i, _: i < 3, body, (tf.identity(0), h))[1]


def rereading(a: tf.Tensor) -> tf.Tensor:
    start = tf.TensorArray(a.dtype, 4, clear_after_read=False, element_shape=a.shape).write(0, a)
    body = lambda i, t: (i + 1, t.write(i, tf.sin(t.read(i - 1)) * t.read(0)))  # noqa: E731
    return tf.while_loop(lambda i, _: i < 4, body, (1, start))[1].stack()


def control() -> Iterator[Row]:
    def choose(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.reduce_sum(a) > 0, lambda: tf.exp(a) * b, lambda: a * a)

    def repeat(step: Callable[[tf.Tensor], tf.Tensor], start: tf.Tensor, shape: Any = None) -> tf.Tensor:
        invariants = (tf.TensorShape([]), start.shape if shape is None else tf.TensorShape(shape))
        return tf.while_loop(lambda i, _: i < 3, lambda i, v: (i + 1, step(v)), (0, start), invariants)[1]

    yield "cond then", choose, at(1, 0.5), x(2)
    yield "cond else", choose, at(-1, 0.5), x(2)
    yield "loop", recurrence, x(1, 2), x(2, 2)
    yield "loop of fed length", recurrence, x(1, 2), x(2, 2), np.array(2, np.int32)
    yield "loop of no trips", recurrence, x(1, 2), x(2, 2), np.array(0, np.int32)
    yield "loop until large", lambda a, b: tf.while_loop(lambda v: v < 5, lambda v: [v * b], [a]), at(0.7)[0], at(1.9)[0]
    yield "loop that grows", lambda a: repeat(lambda v: tf.concat([tf.sin(v), a], 0), a, [None]), x(2)
    yield "nested loops", lambda a, w: repeat(lambda v: recurrence(v, w), a), x(1, 2), x(2, 2)
    yield "cond in loop", lambda a, b: repeat(lambda v: choose(-v, b), a), at(0.5, 0.3), between(0.2, 1, 2)
    yield "loop in cond", lambda a, w: tf.cond(a[0, 0] > 0, lambda: recurrence(a, w), lambda: a), at([1, 2]), x(2, 2)
    yield "scan", lambda a, w: tf.scan(lambda h, v: tf.tanh(h * w + v), a), x(4, 2), x(2)
    yield "rereading", rereading, x(2)
    yield "resource in loop", with_variable(True), x(1, 2)
    yield "state in loop", counted_by_variable, x(1, 2), x(2, 2)


def models(suite: Suite, folder: Path) -> None:
    """Add the first call that another suite makes of each of some of its models."""
    for name in ("models/lstm", "models/bidirectional_gru", "first/cnn_keras", "first/transformer_keras"):
        replay = TapeReplay(folder / name)
        function = replay.model.signatures["serving_default"]
        specs = function.structured_input_signature[1]
        feeds = {n: uniform(0, 3, *(d or 2 for d in s.shape)).astype(s.dtype.as_numpy_dtype) for n, s in specs.items()}
        step = Step(feeds, signature="serving_default", grad=list(function.structured_outputs))
        biases = [node_of(v) for v in function.variables if "bias" in v.name]
        step = dataclasses.replace(step, wrt=[n for n, v in feeds.items() if v.dtype.kind == "f"] + biases[:1])
        suite.add(Path(name).name, folder / name, [step], oracle=replay)


def main() -> None:
    parser = argparse.ArgumentParser(description="Record gradients.")
    parser.add_argument("folder", type=Path, help="the folder of the conformance cases")
    folder = parser.parse_args().folder.resolve()
    with Suite(folder / "gradients_of_ops.jsonl") as suite:
        for rows in (elementwise(), reductions(), arrays(), networks(), others()):
            for row in rows:
                record(suite, *row)
    with Suite(folder / "programs" / "gradients.jsonl") as suite:
        for version, context in (("v1", v1_control_flow), ("v2", contextlib.nullcontext)):
            with context():
                for name, *rest in control():
                    record(suite, f"{version} {name}", *rest)
        with v1_control_flow():
            record(suite, "v1 reference", with_variable(False, gather=True), x(1, 2))
            record(suite, "v1 gathered resource", with_variable(True, gather=True), x(1, 2))
        record(suite, "v2 case", lambda a, i: tf.switch_case(i, [lambda: a, lambda: a * a]), x(2), np.array(1, np.int32))
        models(suite, folder / "programs")


if __name__ == "__main__":
    main()
