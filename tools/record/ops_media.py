"""Record the ops that decode and encode JPEG, GIF, BMP, PNG and WAV files. Pillow writes most of the images."""

from __future__ import annotations

import io
import struct
import zlib
from typing import Any

import numpy as np
from PIL import Image

from ops_common import RNG, Node, call, f32, fail, full, node, rand, record, strs, tf


def pixels(height: int, width: int, channels: int = 3) -> np.ndarray:
    """Return a noisy gradient, whose brightest part is clipped."""
    ramp = np.add.outer(np.arange(height) * 9, np.arange(width) * 5)[..., None] * RNG.uniform(0.3, 1.2, channels)
    return np.clip(ramp + RNG.normal(0, 40, ramp.shape), 0, 255).astype("uint8")


def picture(mode: str, height: int, width: int) -> Image.Image:
    """Return an image in one of Pillow's modes."""
    return Image.frombytes(mode, (width, height), pixels(height, width, Image.getmodebands(mode)).tobytes())


def saved(image: Image.Image, kind: str, **options: Any) -> np.ndarray:
    """Return the bytes of an image's file."""
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return strs(buffer.getvalue())


def jpeg(mode: str = "RGB", height: int = 19, width: int = 21, **options: Any) -> np.ndarray:
    """Return a JPEG whose size is not a whole number of blocks."""
    return saved(picture(mode, height, width), "JPEG", **{"optimize": True} | options)


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(
    colour_type: int, depth: int = 8, palette: bytes = b"", ahead: bytes = b"", more: bytes = b"", interlaced: bool = False, rows: bytes = b""
) -> np.ndarray:
    """Return a PNG of 5 rows and 3 columns, with any chunks ahead of its palette and any more after it.

    Unless given, the rows are random, and each is under a different filter.
    """
    widths = [1, 1, 1, 1, 2, 1, 1, 1, 3, 3] if interlaced else [3] * 5
    bits = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour_type] * depth
    rows = rows or b"".join(bytes([row % 5]) + RNG.bytes((width * bits + 7) // 8) for row, width in enumerate(widths))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 3, 5, depth, colour_type, 0, 0, interlaced)) + ahead
    header += chunk(b"PLTE", palette) if palette else b""
    return strs(b"\x89PNG\r\n\x1a\n" + header + more + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))


def images() -> None:
    full(
        "DecodePng DecodeImage",
        rgb=call(png(2)),
        grey=call(png(0)),
        grey_to_rgb=call(png(0), channels=3),
        rgba=call(png(6)),
        alpha_dropped=call(png(6), channels=3),
        palette=call(png(3, 2, RNG.bytes(12)), channels=3),
        sixteen_bits=call(png(2, 16), dtype=tf.uint16),
        not_an_image=fail(strs("plain text")),
    )


def rarer_pngs() -> None:
    def each_way(file: np.ndarray) -> list[Node]:
        return [call(file), call(file, channels=1), call(file, channels=3), call(file, channels=4, dtype=tf.uint16)]

    def gamma(value: int) -> bytes:
        return chunk(b"gAMA", struct.pack(">I", value))

    def flat(size: int, count: int = 5) -> bytes:
        return (b"\0" + b"\x01" * (size - 1) + b"\x02") * count

    for colour_type, depths in {0: (2, 16), 2: (8, 16), 3: (4, 8), 4: (8, 16), 6: (8,)}.items():
        for depth in depths:
            file = png(colour_type, depth, RNG.bytes(39) * (colour_type == 3), interlaced=True)
            full("DecodePng", **{f"interlaced_{colour_type}_{depth}": each_way(file)})
    full(
        "DecodePng",
        keyed_grey=each_way(png(0, more=chunk(b"tRNS", b"\0\x02"), rows=flat(3))),
        keyed_bits=each_way(png(0, 2, more=chunk(b"tRNS", b"\0\x02"))),
        keyed_rgb=each_way(png(2, more=chunk(b"tRNS", b"\0\x01" * 3), rows=flat(9))),
        keyed_deep=each_way(png(0, 16, more=chunk(b"tRNS", b"\x01\x02"), rows=flat(6))),
        grey_by_gamma=each_way(png(2, ahead=gamma(45455))),
        grey_by_srgb=call(png(6, ahead=chunk(b"sRGB", b"\0") + gamma(80000)), channels=1),
        grey_of_palette_by_gamma=call(png(3, 4, RNG.bytes(48), ahead=gamma(60000)), channels=1),
        deep_grey_by_gamma=call(png(2, 16, ahead=gamma(45455)), channels=1, dtype=tf.uint16),
        gamma_near_one=call(png(2, ahead=gamma(97000)), channels=1),
        more_alphas_than_colours=call(png(3, 2, RNG.bytes(9), chunk(b"tRNS", RNG.bytes(4)))),
        damaged_text=call(png(0, more=chunk(b"tEXt", b"a\0b")[:-4] + bytes(4))),
        spare_rows=call(png(0, rows=flat(3, 7))),
        missing_rows=fail(png(0, rows=flat(3, 4))),
        no_palette=fail(png(3)),
        unknown_filter=fail(png(0, rows=b"\x05abc" * 5)),
        unknown_critical_chunk=fail(png(0, more=chunk(b"ABCD", b""))),
    )


def jpegs() -> None:
    full(
        "DecodeJpeg",
        defaults=call(jpeg()),
        accurate=call(jpeg(quality=98), dct_method="INTEGER_ACCURATE"),
        full_colour=call(jpeg(height=9, subsampling=0, quality=100), dct_method="INTEGER_FAST"),
        half_width=call(jpeg(height=9, subsampling=1, quality=10)),
        repeated_colour=call(jpeg(height=9), fancy_upscaling=False),
        narrow=call(jpeg(width=3)),
        progressive=call(jpeg(progressive=True)),
        restarts=call(jpeg(width=9, restart_marker_blocks=1)),
        grey=call(jpeg("L")),
        grey_to_rgb=call(jpeg("L", 5), channels=3),
        rgb_to_grey=call(jpeg(), channels=1),
        untransformed=call(jpeg(height=5, keep_rgb=True)),
        cmyk=call(jpeg("CMYK", 5)),
        half=call(jpeg(), ratio=2),
        quarter=call(jpeg(subsampling=1), ratio=4),
        eighth=call(jpeg(), ratio=8),
        png=call(saved(picture("RGB", 2, 3), "PNG")),
        cut_short=fail(strs(jpeg().item()[:-60])),
        no_end_marker=call(strs(jpeg("L").item()[:-2]), try_recover_truncated=True),
        four_channels=fail(jpeg(), channels=4),
    )
    full(
        "DecodeAndCropJpeg",
        window=call(jpeg(width=45), [3, 16, 5, 10]),
        inside_unit=call(jpeg(), [0, 3, 4, 5]),
        outside=fail(jpeg(), [15, 0, 5, 5]),
    )
    full(
        "ExtractJpegShape",
        colour=call(jpeg()),
        cmyk=call(jpeg("CMYK", 2, 3), output_type=tf.int64),
        not_jpeg=fail(strs("text")),
    )
    full(
        "EncodeJpeg",
        defaults=call(pixels(19, 21)),
        even=call(pixels(6, 10), quality=30, density_unit="cm", x_density=7, xmp_metadata="<x/>"),
        full_colour=call(pixels(9, 7), chroma_downsampling=False, quality=100),
        grey=call(pixels(9, 11, 1), format="grayscale"),
        progressive=node("DecodeJpeg", call(pixels(5, 9), progressive=True, optimize_size=True)),
    )
    full("EncodeJpegVariableQuality", rgb=call(pixels(8, 8), 60), out_of_range=fail(pixels(2, 2), 101))


def lossless() -> None:
    frames = [picture("RGB", 4, 5).quantize(4) for _ in range(2)]
    frames.append(frames[1].copy())
    frames[2].paste(0, (1, 1, 3, 3))
    animation, single = (
        saved(frames[0], "GIF", save_all=True, append_images=frames[1:]),
        saved(frames[0], "GIF", transparency=1),
    )
    full("DecodeGif", animation=call(animation), transparent=call(single), jpeg=call(jpeg("L", 2, 3)))
    full("DecodeJpeg", gif=call(single), animation=fail(animation))
    bitmaps = {mode: saved(picture(mode, 3, 5), "BMP") for mode in ("RGB", "RGBA", "L")}
    full(
        "DecodeBmp",
        **{mode.lower(): call(file) for mode, file in bitmaps.items()},
        alpha_added=call(bitmaps["RGB"], channels=4),
        grey_to_rgb=call(bitmaps["L"], channels=3),
    )
    full("DecodeBmp", cut_short=fail(strs(bitmaps["RGB"].item()[:-9])))
    colour, keyed = saved(picture("RGBA", 4, 5), "PNG"), saved(frames[0], "PNG", transparency=1)
    for name, case in {
        "to_grey": call(colour, channels=1),
        "widened": call(colour, channels=1, dtype=tf.uint16),
        "grey_and_alpha": call(saved(picture("LA", 2, 3), "PNG")),
        "keyed_palette": call(keyed),
        "one_bit": call(saved(picture("L", 3, 9).convert("1"), "PNG"), channels=4),
        "jpeg": call(jpeg(height=3, width=5), dtype=tf.uint16),
    }.items():
        full("DecodePng", **{f"pillow_{name}": case})
    full(
        "DecodeImage",
        animation=call(animation),
        first_frame=call(animation, expand_animations=False, dtype=tf.uint16),
        bmp=call(bitmaps["RGB"], dtype=tf.float32),
        jpeg=call(jpeg(height=5), channels=3),
        png_floats=call(colour, dtype=tf.float32),
    )
    for name, image in {
        "rgba": pixels(3, 4, 4),
        "grey_and_alpha": pixels(3, 4, 2),
        "deep": rand(2, 3, 3, lo=0, hi=65535, dtype="uint16"),
    }.items():
        full("EncodePng", **{name: node("DecodePng", call(image), dtype=tf.as_dtype(image.dtype))})


def sound() -> None:
    stereo = strs(tf.audio.encode_wav(rand(5, 2, lo=-1, hi=1), 8000).numpy())
    annotated = strs(stereo.item()[:36] + b"LIST\x04\0\0\0INFO" + stereo.item()[36:])
    full("EncodeWav", clipped=call(f32([[0.5, -1], [1, 2], [1e-5, -0.3]]), 44100), vector=fail(rand(3), 8000))
    full(
        "DecodeWav",
        stereo=call(stereo),
        padded=call(stereo, desired_channels=3, desired_samples=7),
        cut=call(annotated, desired_channels=1, desired_samples=2),
        cut_short=fail(strs(stereo.item()[:-3])),
    )


if __name__ == "__main__":
    record(images, rarer_pngs, jpegs, lossless, sound)
