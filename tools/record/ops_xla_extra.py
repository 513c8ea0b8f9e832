"""Record the Xla* ops with functions that are no single primitive, and the rarer ones."""

from __future__ import annotations

from tensorflow.compiler.xla import xla_data_pb2 as xla_data

from ops_common import INF, NAN, Const, extra, f32, i32, rand, record, tf
from ops_xla import ADD, FLOAT, function, xla

HYPOTENUSE = function("hypotenuse", lambda a, b: tf.sqrt(a * a + b * b), FLOAT, FLOAT)
SECOND = function("second", lambda a, b: tf.identity(b), FLOAT, FLOAT)


def any_function() -> None:
    for name, shape in {"hypotenuse": (3, 2, 7), "nothing": (3, 2, 0)}.items():
        extra("XlaReduce", **{name: xla(rand(*shape), 0.0, dimensions_to_reduce=[0, 2], reducer=HYPOTENUSE)})
    geometry = [2, 3], [1, 2], [2, 1], [1, 2], [[1, 0], [0, 2]]
    extra("XlaReduceWindow", hypotenuse=xla(rand(3, 7), 0.0, *map(Const, geometry), computation=HYPOTENUSE))
    numbers = xla_data.ScatterDimensionNumbers(
        update_window_dims=[0, 2], scatter_dims_to_operand_dims=[1], index_vector_dim=1
    )
    for name, combiner in {"hypotenuse": HYPOTENUSE, "overwrite": SECOND}.items():
        attrs = {"update_computation": combiner, "dimension_numbers": numbers, "indices_are_sorted": False}
        extra("XlaScatter", **{name: xla(rand(3, 5), i32([[3], [4], [0]]), rand(3, 3, 2), **attrs)})
    select = function("at_most", lambda a, b: a <= b, FLOAT, FLOAT)
    operands = f32(rand(7, lo=0, hi=2, dtype="int32")), Const([3]), Const([1]), Const([[1, 1]]), rand(7), 0.0
    extra("XlaSelectAndScatter", least_with_ties=xla(*operands, select=select, scatter=ADD))


def others() -> None:
    values = f32([1.2345678, -3.999, 70000, 1e-6, -INF, NAN, 1 + 2**-11, 1 + 3 * 2**-11])
    extra("XlaReducePrecision", half=xla(values, exponent_bits=5, mantissa_bits=10).within(1e-9, 1e-30))
    extra("XlaBroadcastHelper", middle=xla(rand(3), rand(2, 3, 2), Const([1])))
    extra("XlaEinsum", batch=xla(rand(2, 3, 4), rand(2, 4, 2), equation="bij,bjk->bki"))


if __name__ == "__main__":
    record(any_function, others)
