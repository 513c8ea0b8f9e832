"""Record seeded stateful ops, each called twice so that its generator moves on, and the rarer stateless ones."""

from __future__ import annotations

from typing import Any

from ops_common import INF, Case, call, distinct, extra, f32, f64, i64, node, rand, record, tf, u64
from ops_random import PHILOX

ALPHAS, RATES = f32([0.3, 1, 4.5]), f32([0, 2.5, 40])
LOGITS = f32([[0, 1, -INF, 0.5], [2, -1, 0, 1]])


def twice(*inputs: Any, **attrs: Any) -> Case:
    """Run one seeded node in two steps."""
    draw = call(*inputs, seed=7, seed2=-11, **attrs)
    return [draw, draw]


def stateful() -> None:
    for dtype in (tf.float32, tf.float64):
        extra("RandomUniform RandomStandardNormal TruncatedNormal", **{dtype.name: twice([2, 5], dtype=dtype)})
    extra("RandomUniform", bfloat16=twice([7], dtype=tf.bfloat16))
    extra("RandomUniformInt", int32=twice([7], -3, 100), int64=twice([7], i64(0), i64(2**40)))
    extra("RandomShuffle", rows=twice(distinct(6, 2)), strings=twice(rand(9, dtype="string")))
    extra("Multinomial", masked=twice(LOGITS, 5))
    extra("RandomGamma", three_shapes=twice([4], ALPHAS))
    extra("RandomPoissonV2", three_rates=twice([4], RATES))


def stateless() -> None:
    state = u64([42]), u64([9, 1]), PHILOX
    extra("StatelessMultinomial", masked=call(LOGITS, 6, [1, 2]))
    extra("StatelessRandomGammaV2", three_shapes=call([4, 3], [1, 2], f64(ALPHAS)))
    extra("StatelessRandomGammaV3", three_shapes=call([4, 3], *state, ALPHAS))
    extra("StatelessRandomPoisson", three_rates=call([4, 3], [1, 2], RATES, dtype=tf.int32))
    extra("StatelessShuffle", vector=call(distinct(11), *state))
    extra("StatelessRandomGetKeyCounterAlg", seed=call([1, 2]))
    extra("StatelessRandomGetAlg", plain=call())


def generators() -> None:
    handle = node("VarHandleOp", dtype=tf.int64, shape=[3], shared_name="state")
    start = node("AssignVariableOp", handle, i64([-300, 5, 77]))
    draws = {
        "RngReadAndSkip": call(handle, PHILOX, u64(3)),
        "StatefulUniform": call(handle, PHILOX, [5]),
        "StatefulStandardNormalV2": call(handle, PHILOX, [5]),
        "StatefulTruncatedNormal": call(handle, PHILOX, [5]),
        "StatefulUniformInt": call(handle, PHILOX, [5], 3, 99),
        "StatefulUniformFullInt": call(handle, PHILOX, [5]),
    }
    for op, draw in draws.items():
        extra(op, counter_carries=[start, draw, draw, node("ReadVariableOp", handle, dtype=tf.int64)])


if __name__ == "__main__":
    record(stateful, stateless, generators)
