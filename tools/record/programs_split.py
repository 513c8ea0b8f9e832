"""Record split.jsonl: graphs whose halves only channel keys join, MLIR as TensorFlow prints it, and For."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Step
from programs_bridge import passthrough_case
from programs_common import (
    Case,
    Feeds,
    Programs,
    add_function,
    calls,
    const,
    current_graph,
    f32,
    feed,
    graph_of,
    i32,
    kernel,
    main,
    named,
    node,
    rand,
    text,
    tf1,
)

suite = Programs("split")
F32, I32 = tf.float32, tf.int32
VECTOR = tf.TensorShape([3])
Nodes = list[tf1.NodeDef]


@dataclass
class Keys:
    """The names that one of TensorFlow's bridges gives to an exchange and to the predicates around it."""

    to_host: str
    to_device: str
    branch: str
    loop: str


STYLES = {
    "old_bridge": Keys("host_compute_channel_cluster_f_0", "host_compute_channel_cluster_f_0", "oc_if_pred_choice", "oc_while_pred_loop"),
    "mlir_bridge": Keys(
        "host_compute_channel_1_args",
        "host_compute_channel_1_retvals",
        "if_predicate_channel_2",
        "while_condition_channel_0",
    ),
}


def ref(name: str) -> tf1.NameAttrList:
    return tf1.NameAttrList(name=name)


def define(graph: tf1.GraphDef, name: str, args: dict[str, str], nodes: Nodes, *results: tuple[str, str]) -> None:
    """Add a stateful function with no control returns; each result is a tensor and its type."""
    signature = f'name: "{name}" is_stateful: true'
    signature += "".join(f' input_arg {{ name: "{arg}" type: DT_{kind} }}' for arg, kind in args.items())
    signature += "".join(f' output_arg {{ name: "out{i}" type: DT_{kind} }}' for i, (_, kind) in enumerate(results))
    add_function(graph, signature, nodes, **{f"out{i}": source for i, (source, _) in enumerate(results)})


def device_exchange(keys: Keys, source: str, **order: Any) -> Nodes:
    """Send a vector to the host, and receive the answer as the node "back"."""
    return [
        node("out", "XlaSendToHost", source, Tinput=F32, key=f"{keys.to_host}_dtoh_0"),
        node("back", "XlaRecvFromHost", Toutput=F32, shape=VECTOR, key=f"{keys.to_device}_htod_0", **order),
    ]


def host_exchange(keys: Keys, in_function: bool = True) -> Nodes:
    """Answer one vector with its cumulative sum."""
    received, axis, summed = ("recv:outputs:0", "axis:output:0", "sum:out:0") if in_function else ("recv", "axis", "sum")
    return [
        const("axis", i32(0)),
        node("recv", "_XlaRecvAtHost", "key", Toutputs=[F32], key=keys.to_host, device_ordinal=0),
        node("sum", "Cumsum", received, axis, T=F32),
        node("send", "_XlaSendFromHost", summed, "key", Tinputs=[F32], key=keys.to_device, device_ordinal=0),
    ]


def send_predicate(key: str, source: str) -> tf1.NodeDef:
    return node("tell", "XlaSendToHost", source, Tinput=tf.bool, key=f"{key}_dtoh_0")


def receive_predicate(key: str) -> tf1.NodeDef:
    return node("told", "_XlaRecvAtHost", "key", Toutputs=[tf.bool], key=key, device_ordinal=0)


def split_graph(device: Nodes, result: str, host: Nodes) -> tf1.GraphDef:
    """Return a graph in which y is the device's function of x and n, and no edge leads to the host's nodes."""
    graph = graph_of(
        node("x", "Placeholder", dtype=F32, shape=VECTOR),
        node("n", "Placeholder", dtype=I32, shape=tf.TensorShape([])),
        node("y", "StatefulPartitionedCall", "x", "n", Tin=[F32, I32], Tout=[F32], f=ref("f"), _XlaMustCompile=True),
        const("key", text(["", "", ""])),
        *host,
    )
    define(graph, "f", {"x": "FLOAT", "n": "INT32"}, device, (result, "FLOAT"))
    return graph


def split_case(graph: tf1.GraphDef, equivalent: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> Case:
    fetches = named(y=equivalent(feed("x", [3]), feed("n", dtype=I32)))
    return Case(calls(fetches, *({"x": rand(3), "n": i32(n)} for n in (3, 0, 4))), graph, current_graph())


def send_and_receive(keys: Keys) -> Case:
    """XlaSendToHost and XlaRecvFromHost, with nothing but their keys to join the host's half to the fetch."""
    device = [node("square", "Mul", "x", "x", T=F32), *device_exchange(keys, "square:z:0")]
    graph = split_graph(device, "back:output:0", host_exchange(keys, in_function=False))
    return split_case(graph, lambda x, _: tf.cumsum(x * x))


def device_if(keys: Keys, counter: str) -> Nodes:
    """Choose, as the node "choice", whether x goes to the host: it does if the counter is odd."""
    branches = {"then_branch": ref("device_then"), "else_branch": ref("device_else")}
    return [
        const("one", i32(1)),
        node("low", "BitwiseAnd", counter, "one:output:0", T=I32),
        node("odd", "Cast", "low:z:0", SrcT=I32, DstT=tf.bool),
        send_predicate(keys.branch, "odd:y:0"),
        node("choice", "If", "odd:y:0", "x", "^tell", Tcond=tf.bool, Tin=[F32], Tout=[F32], **branches),
    ]


def host_if(keys: Keys, told: str) -> Nodes:
    branches = {"then_branch": ref("host_then"), "else_branch": ref("host_else")}
    mirror = node("mirror", "If", told, "key", Tcond=tf.bool, Tin=[tf.string], Tout=[], **branches)
    return [receive_predicate(keys.branch), mirror]


def define_branches(graph: tf1.GraphDef, keys: Keys) -> None:
    exchange = device_exchange(keys, "x", _xla_token_input_nodes=["out", "_xla_token_arg_node"])
    define(graph, "device_then", {"x": "FLOAT"}, exchange, ("back:output:0", "FLOAT"))
    define(graph, "device_else", {"x": "FLOAT"}, [node("bent", "Tanh", "x", T=F32)], ("bent:y:0", "FLOAT"))
    define(graph, "host_then", {"key": "STRING"}, host_exchange(keys))
    define(graph, "host_else", {"key": "STRING"}, [])


def choose(x: tf.Tensor, counter: tf.Tensor) -> tf.Tensor:
    return tf.cond(tf.equal(counter % 2, 1), lambda: tf.cumsum(x), lambda: tf.tanh(x))


def mirrored_if(keys: Keys) -> Case:
    """The host has its own If, with no results, on the predicate that the device sends."""
    graph = split_graph(device_if(keys, "n"), "choice:output:0", host_if(keys, "told"))
    define_branches(graph, keys)
    return split_case(graph, choose)


def loop_graph(keys: Keys, device_body: Nodes, result: str, host_body: Nodes) -> tf1.GraphDef:
    """Return a device's loop of n trips, which counts down, and its mirror on the host."""
    loop = node("loop", "While", "x", "n", T=[F32, I32], cond=ref("device_cond"), body=ref("device_body"))
    mirror = node("host_loop", "While", "key", T=[tf.string], cond=ref("host_cond"), body=ref("host_body"))
    graph, carried = split_graph([loop], "loop:output:0", [mirror]), {"x": "FLOAT", "n": "INT32"}
    more = [const("zero", i32(0)), node("more", "Greater", "n", "zero:output:0", T=I32)]
    define(graph, "device_cond", carried, [*more, send_predicate(keys.loop, "more:z:0")], ("more:z:0", "BOOL"))
    count = [const("step", i32(1)), node("left", "Sub", "n", "step:output:0", T=I32)]
    define(graph, "device_body", carried, [*device_body, *count], (result, "FLOAT"), ("left:z:0", "INT32"))
    define(graph, "host_cond", {"key": "STRING"}, [receive_predicate(keys.loop)], ("told:outputs:0", "BOOL"))
    define(graph, "host_body", {"key": "STRING"}, host_body, ("key", "STRING"))
    return graph


def count_down(body: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    return lambda x, n: tf.while_loop(lambda _, n: n > 0, lambda x, n: (body(x, n), n - 1), [x, n])[0]


def mirrored_while(keys: Keys) -> Case:
    """The host's loop receives the predicate at every trip. Nothing orders the body's send and receive."""
    body = [node("bent", "Tanh", "x", T=F32), *device_exchange(keys, "bent:y:0")]
    graph = loop_graph(keys, body, "back:output:0", host_exchange(keys))
    return split_case(graph, count_down(lambda x, _: tf.cumsum(tf.tanh(x))))


def mirrored_if_in_while(keys: Keys) -> Case:
    """An If in a While, both mirrored on the host, with tokens to order the device's transfers."""
    graph = loop_graph(keys, device_if(keys, "n"), "choice:output:0", host_if(keys, "told:outputs:0"))
    define_branches(graph, keys)
    return split_case(graph, count_down(choose))


def add_in_both_styles(build: Callable[[Keys], Case]) -> None:
    for style, keys in STYLES.items():
        suite.graph(partial(build, keys), f"{build.__name__}_{style}", build.__doc__ or "")


for split in (send_and_receive, mirrored_if, mirrored_while, mirrored_if_in_while):
    add_in_both_styles(split)


# MLIR as TensorFlow prints it


def printed_case(compute: Callable[..., list[Any]], feeds: Feeds, locations: bool = False) -> Case:
    specs = [tf.TensorSpec(value.shape, value.dtype) for value in feeds.values()]
    function = tf.function(compute, autograph=False).get_concrete_function(*specs)
    module = tf.mlir.experimental.convert_function(function, show_debug_info=False)
    module = module.replace("@" + function.name.decode() + "(", "@main(")
    if locations:
        module = tf.mlir.experimental.run_pass_pipeline(module, "canonicalize", show_debug_info=True)
    return passthrough_case(module, feeds, compute)


@suite.graph
def mlir_network() -> Case:
    """Lists and strings as attributes, a hexadecimal constant, N from operands, num_split from results, locations."""
    weights = kernel(3, 3, 4, 6)

    def compute(x: tf.Tensor) -> list[tf.Tensor]:
        features = tf.nn.leaky_relu(tf.nn.conv2d(x, weights, [1, 2, 2, 1], "SAME"), 0.1)
        a, b, c = tf.split(features, 3, axis=3)
        joined = tf.concat([tf.add_n([a, b, c]), a[:, ::-1]], 3)
        return [tf.nn.max_pool2d(joined, 2, 1, "VALID"), tf.cast(tf.argmax(joined, 3), tf.uint8)]

    return printed_case(compute, {"x": rand(1, 5, 5, 4)}, locations=True)


@suite.graph
def mlir_constants() -> Case:
    """Constants of many types, with infinities, packed booleans and escapes in strings."""
    mask = rand(130) > 0

    def compute(x: tf.Tensor) -> list[tf.Tensor]:
        return [
            tf.maximum(x, [-np.inf, np.inf, 0.5]),
            tf.where(mask, x[0], x[1]),
            tf.cast(x, tf.complex64) * np.complex64([1 + 2j, -3j, 0.5]),
            tf.cast(x, tf.float16) + np.float16([0.1, -2, 300]),
            tf.cast(x, tf.int64) + np.int64([-(2**40), 7, 2**62]),
            tf.strings.join([tf.as_string(x, precision=1), ['a"b', "c\\d\n", "é"]]),
            x[:, None] + tf.zeros([3, 0]),
        ]

    return printed_case(compute, {"x": rand(3)})


@suite.graph
def mlir_control_flow() -> Case:
    """A module of several functions, which a While and an If name."""

    def compute(x: tf.Tensor, n: tf.Tensor) -> list[tf.Tensor]:
        return [count_down(choose)(x, n)]

    return printed_case(compute, {"x": rand(3), "n": i32(5)})


# For


@suite.graph
def counted_loop() -> list[Step]:
    """For counts up, down or not at all, and fails if its step leads away from its limit."""
    step = tf.function(lambda i, x, trips: (tf.tanh(x) + tf.cast(i, F32), trips + 1))
    body = step.get_concrete_function(tf.TensorSpec([], I32), tf.TensorSpec([2]), tf.TensorSpec([], I32))
    bounds = {name: feed(name, dtype=I32) for name in ("start", "limit", "delta")}
    y, trips = tf.raw_ops.For(**bounds, input=[feed("x", [2]), 0], body=body)
    fetches = named(y=y, trips=trips)
    tries = [(0, 5, 2, False), (4, -3, -3, False), (2, 2, 0, False), (0, 3, -1, True), (0, 3, 0, True)]
    return [
        Step({"start": i32(a), "limit": i32(b), "delta": i32(c), "x": f32([0.5, -1])}, fetches, fails=fails)
        for a, b, c, fails in tries
    ]


if __name__ == "__main__":
    main(suite)
