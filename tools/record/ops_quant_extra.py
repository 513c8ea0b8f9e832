"""Record the ops of eight-bit graphs, and the rarer forms of quantisation."""

from __future__ import annotations

from ops_common import call, extra, rand, record, tf
from ops_nn import window
from ops_quant import quantised


def simulated() -> None:
    x, ranges = rand(4, 3), ([-1.1, 0.0, -0.7], [1.3, 0.9, 0.2])
    extra("FakeQuantWithMinMaxVarsPerChannelGradient", channels=call(rand(4, 3), x, *ranges))
    extra("FakeQuantWithMinMaxVars", unset=call(x, 0.0, 0.0))
    extra("FakeQuantWithMinMaxVarsGradient", unset=call(rand(4, 3), x, 0.0, 0.0))
    extra("QuantizeAndDequantizeV3", per_axis=call(x, *ranges, 5, axis=1))
    extra("QuantizeAndDequantizeV4Grad", whole=call(rand(4, 3), x, -1.0, 0.5))
    for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
        extra("QuantizeV2", **{f"{mode.lower()}_qint16": call(rand(17), -1.3, 1.71, T=tf.qint16, mode=mode)})
        extra("Dequantize", **{f"{mode.lower()}_qint32": call(quantised(tf.qint32, 7), -3.0, 4.0, mode=mode)})


def eight_bit() -> None:
    def byte(*shape: int) -> object:
        return quantised(tf.quint8, *shape)

    ranges = -1.3, 7.7, -0.4, 0.9
    extra("QuantizedConv2D", same=call(byte(1, 4, 5, 2), byte(3, 2, 2, 3), *ranges, **window("SAME", (2, 2))))
    extra("QuantizedMatMul", transposed=call(byte(3, 5), byte(2, 5), *ranges, transpose_b=True))
    extra("QuantizedMul QuantizedAdd", same_shape=call(byte(2, 7), byte(2, 7), *ranges))
    extra("QuantizedMul QuantizedAdd", rows=call(byte(2, 7), byte(7), *ranges))
    extra("QuantizedBiasAdd", rows=call(byte(3, 7), byte(7), *ranges, out_type=tf.qint32))
    extra("QuantizedRelu QuantizedRelu6", vector=call(byte(33), *ranges[:2]))
    pooling = window("SAME", (2, 2), ksize=(3, 3))
    extra("QuantizedMaxPool QuantizedAvgPool", same=call(byte(1, 4, 5, 2), *ranges[:2], **pooling))
    extra("QuantizedReshape", flatten=call(byte(2, 3), [-1], *ranges[:2]))
    extra("QuantizedConcat", two_ranges=call(1, [byte(2, 3), byte(2, 9)], [-1.3, -0.4], [7.7, 0.9]))
    wide = quantised(tf.qint32, 33)
    extra("RequantizationRange", vector=call(wide, -50.0, 50.0))
    extra("Requantize", vector=call(wide, -50.0, 50.0, -11.0, 37.0, out_type=tf.quint8))
    extra("QuantizeDownAndShrinkRange", vector=call(wide, -50.0, 50.0, out_type=tf.quint8))
    for depth in (1, 2, 3):
        case = call(byte(1, 3, 4, depth), [7, 5], *ranges[:2], align_corners=depth == 2)
        extra("QuantizedResizeBilinear", **{f"depth_{depth}": case})


if __name__ == "__main__":
    record(simulated, eight_bit)
