"""Record the rarer image ops, and sizes and modes beyond the usual."""

from __future__ import annotations

from ops_common import call, distinct, extra, f32, rand, record
from ops_image import MODES, crowd, pixels


def resizes() -> None:
    for mode, attrs in MODES.items():
        extra("ResizeBicubic", **{mode: call(pixels(1, 5, 7, 1), [9, 3], **attrs)})
        extra("ResizeBicubicGrad", **{mode: call(rand(1, 9, 3, 1), rand(1, 4, 7, 1), **attrs)})
        extra("ResizeNearestNeighbor", **{mode: call(distinct(1, 14, 6, 1, dtype="int32"), [6, 3], **attrs)})
    extra("ResizeArea", many_taps=call(rand(1, 23, 3, 1), [2, 2]))
    for kernel in ("lanczos1", "lanczos5"):
        extra("ScaleAndTranslate", **{kernel: call(pixels(1, 9, 3, 1), [4, 5], [0.4, 2], [0, 1.5], kernel_type=kernel)})
    extra("ScaleAndTranslateGrad", shrunk=call(rand(1, 4, 5, 1), rand(1, 9, 3, 1), [0.4, 2], [0, -0.5]))


def warps() -> None:
    boxes = f32([[0.1, 0.15, 0.8, 0.9], [-0.2, 0.7, 0.9, 0.1]])
    for method in ("bilinear", "nearest"):
        case = call(rand(2, 3, 2, 2), boxes, [1, 0], [2, 4, 3, 2], T="float32", method=method)
        extra("CropAndResizeGradImage", **{method: case})
    extra("CropAndResizeGradBoxes", one_column=call(rand(2, 3, 1, 2), rand(2, 4, 3, 2), boxes, [1, 0]))
    transforms = [[2.3, 0.4, -9.1, -0.3, 3.1, -7.7, 0, 0], [1, 0, 0.5, 0, 1, 0.25, 0, 0]]
    for mode in ("CONSTANT", "REFLECT", "WRAP"):
        case = call(pixels(2, 3, 4, 1), transforms, [6, 7], interpolation="BILINEAR", fill_mode=mode)
        extra("ImageProjectiveTransformV2", **{mode.lower(): case})
    for centred in (False, True):
        for normalised in (False, True):
            attrs = {"centered": centred, "normalized": normalised, "uniform_noise": False, "noise": "zero"}
            case = call(rand(2, 5, 6, 1), [3, 4], [[0.3, -0.6], [1.0, 0.7]], **attrs)
            extra("ExtractGlimpse ExtractGlimpseV2", **{f"centred_{centred}_normalised_{normalised}".lower(): case})


def others() -> None:
    outlines = f32([[[0.1, 0.2, 0.8, 0.9], [-0.4, 0.5, 0.5, 1.5], [0.9, 0.1, 0.2, 0.3], [0.5, 0, 1, 0.3]]])
    extra("DrawBoundingBoxes", colour=call(rand(1, 6, 7, 3), outlines))
    extra("DrawBoundingBoxes", many=call(rand(1, 12, 2, 3), f32([[[i / 10.9, 0, i / 10.9, 1] for i in range(11)]])))
    extra("DrawBoundingBoxesV2", grey=call(rand(1, 6, 7, 1), outlines, rand(3, 4)))
    extra("AdjustHue AdjustSaturation", any_range=call(rand(3, 4, 3, lo=-50, hi=255), 0.7).within(1e-4, 1e-3))
    extra("NonMaxSuppressionWithOverlaps", lopsided=call(rand(7, 7, lo=0, hi=1), distinct(7), 5, 0.6, -0.15))
    extra("NonMaxSuppressionV3", equal_scores=call(crowd(17), f32([0.5] * 17), 9, 0.5, 0.0))
    extra("NonMaxSuppressionV5", soft_with_threshold=call(crowd(17), distinct(17) + 0.5, 17, 0.3, 0.1, 0.25))


if __name__ == "__main__":
    record(resizes, warps, others)
