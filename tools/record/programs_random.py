"""Record random.jsonl: seeded random programs that nest control flow, calls, state, lists and host ops.

Set COUNT and FIRST in the environment to record more programs, or other ones, into a scratch folder.
"""

from __future__ import annotations

from typing import Any

import contextlib
import os
import random
from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from cases import Step
from programs_common import INIT, Case, Programs, add_init, feed, i32, kernel, main, named, rand, tf1, v1_control_flow

suite = Programs("random")
WIDTH = 4
Pool = list[tf.Tensor]


class Writer:
    """Adds random steps to the default graph. Every value in a pool has shape [batch, WIDTH]."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.old_style = seed % 2 == 0
        self.differentiated = seed % 5 == 0
        self.count = feed("n", dtype=tf.int32)
        self.flag = feed("p", dtype=tf.bool)
        resource = not self.old_style or seed % 4 == 0
        self.weights = tf1.Variable(kernel(WIDTH, WIDTH), name="weights", use_resource=resource)
        self.state = tf.Variable(rand(WIDTH), name="state")

    def grow(self, pool: Pool, steps: int, depth: int) -> tf.Tensor:
        """Add steps that draw on pool, and return the last value."""
        pool = list(pool)
        plain: list[Any] = [self.arithmetic, self.arithmetic, self.product, self.row, self.reshaped]
        if not self.differentiated:
            plain += [self.on_host, self.selected, self.checked]
        nested = [self.branch, self.branch, self.loop, self.loop, self.mapped, self.scanned, self.called]
        for _ in range(steps):
            if depth > 0 and self.random.random() < 0.45:
                pool.append(self.random.choice(nested)(pool, depth - 1))
            else:
                pool.append(self.random.choice(plain)(pool[-1], self.random.choice(pool)))
        return pool[-1]

    def inner(self, pool: Pool, depth: int) -> tf.Tensor:
        return self.grow(pool, self.random.randint(0, 3), depth)

    def arithmetic(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        join = self.random.choice([tf.add, tf.subtract, tf.multiply, tf.maximum])
        return self.random.choice([tf.tanh, tf.sin, tf.nn.softmax, tf.nn.softsign])(join(a, b))

    def product(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return tf.tanh(tf.matmul(a, self.weights, transpose_b=self.random.random() < 0.5) + b)

    def row(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return a * 0.5 + b[self.count % tf.shape(b)[0]]

    def reshaped(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        tiled = tf.tile(b, [1, self.count + 1]) if self.random.random() < 0.5 else b
        return tf.reshape(tf.transpose(a), tf.shape(b)) * 0.5 + tf.reduce_mean(tiled, 1, keepdims=True)

    def on_host(self, a: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        return tf.strings.to_number(tf.as_string(a, precision=8))

    def selected(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return tf.sin(a + tf.reduce_sum(tf.boolean_mask(b, tf.range(tf.shape(b)[0]) < self.count), 0))

    def checked(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([tf.debugging.assert_less(b, 1e6)]):
            return tf.identity(a)

    def branch(self, pool: Pool, depth: int) -> tf.Tensor:
        options = [lambda: self.flag, lambda: self.count > 1, lambda: tf.shape(pool[-1])[0] > 2]
        predicate = self.random.choice([*options, lambda: tf.reduce_sum(pool[-1]) > 0.123])()
        return tf.cond(predicate, lambda: self.inner(pool, depth), lambda: self.inner(pool[::-1], depth))

    def loop(self, pool: Pool, depth: int) -> tf.Tensor:
        trips = self.random.choice([self.count, 2, tf.shape(pool[0])[0]])

        def body(i: tf.Tensor, a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, ...]:
            value = self.inner([*pool, b, a + tf.cast(i, tf.float32) / 4], depth)
            return i + 1, *(tf.reshape(item, [-1, WIDTH]) for item in (value, self.random.choice([a, b])))

        shapes = [tf.TensorShape([]), *[tf.TensorShape([None, WIDTH])] * 2]
        start = [0, *(tf.reshape(item, [-1, WIDTH]) for item in (pool[-1], self.random.choice(pool)))]
        return tf.while_loop(lambda i, *_: i < trips, body, start, shapes, parallel_iterations=1)[1]

    def mapped(self, pool: Pool, depth: int) -> tf.Tensor:
        return tf.map_fn(lambda row: tf.reduce_mean(self.inner([*pool, pool[0] * row], depth), 0), pool[-1])

    def scanned(self, pool: Pool, depth: int) -> tf.Tensor:
        def step(total: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.reduce_mean(self.inner([*pool, pool[0] * row + total], depth), 0), [WIDTH])

        return tf.scan(step, pool[-1], tf.zeros([WIDTH]), reverse=self.random.random() < 0.5)

    def called(self, pool: Pool, depth: int) -> tf.Tensor:
        if self.old_style:
            return self.inner(pool, depth)
        return tf.function(lambda value: self.inner([*pool, value], depth), autograph=False)(pool[-1])

    def accumulate(self, value: tf.Tensor) -> tf.Tensor:
        """Add value to the state once, in a branch or in a loop, and return what the state then is."""

        def write() -> tf.Tensor:
            return tf.identity(self.state.assign(self.state * 0.5 + tf.reduce_mean(value, 0)))

        def repeat(i: tf.Tensor, last: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.control_dependencies([last]):
                return i + 1, write()

        ways: list[Callable[[], tf.Tensor]] = [
            write,
            lambda: tf.cond(self.flag, write, self.state.read_value),
            lambda: tf.while_loop(lambda i, _: i < self.count, repeat, [0, tf.zeros([WIDTH])], parallel_iterations=1)[1],
        ]
        return self.random.choice(ways)()


def program(seed: int) -> Case:
    """A random program."""
    with v1_control_flow() if seed % 2 == 0 else contextlib.nullcontext():
        x = feed("x", [None, WIDTH])
        writer = Writer(seed)
        y = writer.grow([x, tf.cos(x)], 4, 2)
        if writer.differentiated:
            fetches = named(y=y, dx=tf.gradients(tf.reduce_sum(y * x), x)[0])
        else:
            fetches = named(y=y + writer.accumulate(y))
    add_init()
    calls = [(3, 2, True), (1, 0, False), (3, 3, False)]
    steps = [Step({"x": rand(batch, WIDTH), "n": i32(n), "p": np.array(p)}, fetches) for batch, n, p in calls]
    return Case([INIT, *steps], rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    first = int(os.environ.get("FIRST", "0"))
    for number in range(first, first + int(os.environ.get("COUNT", "10"))):
        suite.graph(partial(program, number), f"seed_{number}", "A random program.")
    main(suite)
