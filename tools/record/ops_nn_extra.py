"""Record the rarer layers, the optimisers' fused ops and the less common forms of the usual ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from ops_common import Const, call, distinct, extra, f32, fail, i64, node, rand, record
from ops_nn import first, gradient_for, window


def products() -> None:
    extra(
        "Einsum",
        inflated=call([rand(3, 2)], equation="ij->iji"),
        stretched_ellipsis=call([rand(1, 2, 3), rand(4, 3)], equation="...ij,...j->i..."),
        missing_ellipsis=fail([rand(2, 3)], equation="...i->i"),
    )
    extra("SparseMatMul", transposed=call(rand(3, 2), rand(3, 4), transpose_a=True, a_is_sparse=True))


def fused() -> None:
    for activation in ("Relu", "Relu6", "Elu", "LeakyRelu"):
        attrs: dict[str, Any] = {"fused_ops": ["BiasAdd", activation]}
        extra("_FusedMatMul", **{activation: call(rand(3, 5), rand(5, 4), [rand(4)], **attrs)})
    statistics = [rand(3), rand(3), rand(3), rand(3, lo=0.3)]
    for name, args in {"BiasAdd": [rand(3)], "FusedBatchNorm": statistics}.items():
        attrs = {"fused_ops": [name, "Relu"], "num_args": len(args), **window("SAME", (2, 1))}
        extra("_FusedConv2D", **{name: call(rand(1, 4, 3, 2), rand(2, 2, 2, 3), args, [], **attrs)})
    paddings = [[0, 0], [1, 2], [2, 0], [0, 0]]
    for mode in ("REFLECT", "SYMMETRIC"):
        attrs = {"mode": mode, **window("VALID", (1, 2))}
        extra("FusedPadConv2D", **{mode: call(Const(rand(1, 3, 4, 2)), Const(paddings), rand(2, 2, 2, 2), **attrs)})
        extra("FusedResizeAndPadConv2D", **{mode: call(rand(1, 2, 3, 2), [4, 5], paddings, rand(2, 2, 2, 2), **attrs)})


def convolutions() -> None:
    x, w, attrs = (2, 5, 4, 4), (2, 3, 2, 6), window("SAME", (2, 1))
    dy = gradient_for("Conv2D", {"input": x, "filter": w}, attrs)
    extra("Conv2DBackpropInput", grouped=call(Const(x), rand(*w), dy, **attrs).via_xla())
    extra("Conv2DBackpropFilter", grouped=call(rand(*x), Const(w), dy, **attrs).via_xla())
    extra("Conv2DBackpropInput", spatial_sizes=call([5, 4], rand(*w), dy, **attrs))
    extra("Conv2D", filter_just_too_large=call(rand(1, 2, 2, 1), rand(3, 3, 1, 1), **window("VALID")))
    extra("Conv2D", filter_far_too_large=fail(rand(1, 2, 2, 1), rand(4, 4, 1, 1), **window("VALID")))
    extra("Conv", two_batches=call(rand(2, 2, 3, 3, 2), rand(2, 2, 2, 3), batch_dims=2, **window("SAME")))
    x3, attrs = rand(1, 4, 5, 2), {"rates": [1, 2, 1, 1], **window("SAME", (1, 2))}
    gradient = call(x3, rand(2, 3, 2), rand(1, 4, 3, 2), **attrs)
    extra("Dilation2DBackpropInput Dilation2DBackpropFilter", same=gradient)
    tiles = {"ksizes": [1, 2, 3, 1], "rates": [1, 1, 1, 1]}
    for padding in ("SAME", "VALID"):
        extra("ExtractImagePatches", **{f"tiles_{padding}": call(rand(2, 5, 4, 2), **tiles, **window(padding, (2, 3)))})
    extra("ExtractVolumePatches", same=call(rand(1, 3, 2, 3, 2), ksizes=[1, 2, 2, 2, 1], **window("SAME", (2, 1, 2))))


def pools() -> None:
    ties = rand(2, 5, 4, 2, lo=0, hi=1, dtype="uint8")
    for name, attrs in {
        "tiles": window("SAME", (3, 3), ksize=(3, 3)),
        "overlapping": window("SAME", (2, 1), ksize=(3, 3)),
    }.items():
        x, dy = f32(ties), gradient_for("MaxPool", {"input": ties.shape}, attrs)
        y, located = node("MaxPool", x, **attrs), node("MaxPoolWithArgmax", x, **attrs)
        extra("MaxPoolGrad", **{f"ties_{name}": call(x, y, dy, **attrs)})
        extra("MaxPoolGradV2", **{name: call(x, y, dy, attrs["ksize"], attrs["strides"], padding="SAME")})
        extra("MaxPoolGradGrad", **{name: call(x, y, rand(*x.shape), **attrs)})
        extra("MaxPoolWithArgmax", **{f"ties_{name}": call(ties, **attrs)})
        extra("MaxPoolGradWithArgmax", **{name: call(x, dy, located.only(1), **attrs)})
        extra("AvgPoolGrad", **{name: call(list(x.shape), dy, **attrs)})
    x, attrs = distinct(1, 2, 4, 4), first("VALID", (2, 2), ksize=(2, 2))
    extra("MaxPoolGrad", channels_first=call(x, rand(1, 2, 2, 2), rand(1, 2, 2, 2), **attrs).via_xla())
    holes = f32([np.nan, 1, 2, np.nan, np.nan, np.nan, -np.inf, -np.inf]).reshape(1, 1, 8, 1)
    extra("MaxPool", nan_is_lost=call(holes, ksize=[1, 1, 2, 1], strides=[1, 1, 2, 1], padding="VALID"))
    extra("MaxPool", across_channels=call(rand(1, 2, 2, 6), ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID"))


def normalisation() -> None:
    x, (scale, mean), variance = rand(2, 2, 1, 3), rand(2, 3), rand(3, lo=0.3)
    extra("FusedBatchNormGrad FusedBatchNormGradV2", all_outputs=call(rand(*x.shape), x, scale, mean, variance))
    inference = call(x, scale, rand(3), mean, variance, is_training=False)
    extra("FusedBatchNormV3", inference_statistics=inference.only(0, 1, 2))


def recurrent() -> None:
    cell = rand(2, 3), rand(2, 3), rand(7, 12), rand(3), rand(3), rand(3), rand(12)
    for name, attrs in {"plain": {}, "peepholes": {"use_peephole": True, "cell_clip": 0.5}}.items():
        extra("LSTMBlockCell", **{name: call(rand(2, 4), *cell, **attrs)})
        extra("BlockLSTM BlockLSTMV2", **{name: call(i64(3), rand(3, 2, 4), *cell, **attrs)})
    extra("BlockLSTM", cut_short=call(i64(2), rand(4, 2, 4), *cell).only(1, 6))
    extra("GRUBlockCell", step=call(rand(2, 4), rand(2, 3), rand(7, 6), rand(7, 3), rand(6), rand(3)))


def decoders() -> None:
    logits, lengths = rand(12, 3, 4), np.array([12, 7, 0], "int32")
    extra("CTCGreedyDecoder", plain=call(logits, lengths), too_long=fail(logits, [13, 1, 1]))
    extra("CTCGreedyDecoder", merged=call(logits, lengths, merge_repeated=True, blank_index=0))
    extra(
        "CTCBeamSearchDecoder",
        narrow=call(logits, [12, 7, 9], beam_width=3, top_paths=3, merge_repeated=False),
        wide=call(logits.astype("float64"), lengths, beam_width=50, top_paths=1).within(1e-6, 1e-6),
        too_few_paths=fail(logits, lengths, beam_width=3, top_paths=2),
    )


def sequence_loss() -> None:
    logits, cells = rand(5, 3, 4), [[0, 0], [0, 1], [0, 2], [1, 0], [2, 0], [2, 1]]
    labelled = logits, cells, [1, 1, 2, 2, 2, 1]
    extra(
        "CTCLoss",
        plain=call(*labelled, [5, 3, 4]),
        no_path=call(*labelled, [3, 1, 2]),
        no_steps=fail(*labelled, [5, 0, 4]),
        collapsed=call(*labelled, [5, 3, 4], preprocess_collapse_repeated=True),
        unmerged=call(*labelled, [5, 3, 4], ctc_merge_repeated=False),
        long_ignored=call(*labelled, [2, 3, 4], ignore_longer_outputs_than_inputs=True),
        too_long=fail(*labelled, [2, 3, 4]),
        no_labels=fail(logits, cells[:4], [1, 1, 2, 2], [5, 3, 4]),
    )


if __name__ == "__main__":
    record(products, fused, convolutions, pools, normalisation, recurrent, decoders, sequence_loss)
