"""Write the graphs that BenchmarkReplicaStep times: python tools/record/replica_steps.py pkg/stack/testdata

Each is one data-parallel SGD step of an autoencoder with three layers of width 512, on 512 rows in all.
"""

from __future__ import annotations

import sys
from pathlib import Path

import tensorflow as tf

from programs_common import add_init, current_graph, feed, tf1

ROWS, WIDTH, LAYERS = 512, 512, 3


def build(replicas: int) -> tf1.GraphDef:
    """Return the graph for a number of replicas, with the targets init and train."""
    weights = [tf.Variable(tf.random.stateless_normal([WIDTH, WIDTH], [layer, 0]) / 32) for layer in range(LAYERS)]

    def computation(batch: tf.Tensor) -> list[tf.Tensor]:
        values, hidden = [weight.read_value() for weight in weights], batch
        for value in values:
            hidden = tf.tanh(hidden @ value)
        gradients = tf.gradients(tf.reduce_mean(tf.square(hidden - batch)), values)
        return [tf1.tpu.cross_replica_sum(item) / replicas if replicas > 1 else item for item in gradients]

    means = tf1.tpu.replicate(computation, [[feed(f"x{i}", [ROWS // replicas, WIDTH])] for i in range(replicas)])[0]
    updates = [weight.assign_sub(0.1 * mean, read_value=False) for weight, mean in zip(weights, means, strict=True)]
    tf.group(updates, name="train")
    add_init()
    return current_graph()


if __name__ == "__main__":
    for count in (1, 2):
        with tf.Graph().as_default():
            Path(sys.argv[1], f"replicas_{count}.pb").write_bytes(build(count).SerializeToString())
