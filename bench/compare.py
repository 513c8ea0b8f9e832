"""Time Trestle beside TensorFlow, XLA, TensorFlow Lite, ONNX Runtime and OpenVINO.

Run it on an idle machine, with a Python that has TensorFlow. Each round times every peer and then
`trestle bench`, each in a process of its own; a figure is the best over the rounds. A peer that cannot run
a workload, or is not installed, is left out of that row. A wrong result from Trestle ends the run.

With --update, the table of warm calls goes into README.md and docs/performance.md, and that of first results into the latter.
With --others, it times further architectures and batch sizes, or those that are named, which have a table of their own there.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from pathlib import Path

import common

WORKLOADS = ["resnet50", "mobilenet_v2", "bert", "lstm", "recommender", "dense", "nbody", "train_cnn", "tiny"]
OTHERS = [
    *("densenet121", "inception_v3", "efficientnet_b0", "mobilenet_v3", "convnext_tiny", "mobilenet_v2_8", "unet", "text_cnn", "speech"),
    *("gru_1", "gru_32", "dense_16x1024", "dense_8x1024", "dense_1x1024", "dense_16x200", "dense_1x200"),
]
PEERS = {"tf": "TensorFlow", "xla": "XLA", "tflite": "TensorFlow Lite", "ort": "ONNX Runtime", "openvino": "OpenVINO"}
CANNOT_TRAIN = ("tflite", "ort", "openvino")
NO_ARITHMETIC = "tiny"  # it times the hop over the bus, which the peers do not make
MAX_ERROR = 1e-3  # relative to the largest wanted value

Timings = dict[str, float]


def check(trestle: str, folder: Path, *flags: str) -> None:
    if not common.error(common.result(trestle, folder / "model", folder, *flags), folder) <= MAX_ERROR:
        sys.exit(f"{folder.name}: Trestle's result is not TensorFlow's")


def peer_command(peer: str, folder: Path, args: argparse.Namespace) -> list[str | Path]:
    if peer == "openvino":
        return [args.openvino_python, common.HERE / "openvino_peer.py", folder, str(args.seconds)]
    onnx = [args.onnx / f"{folder.name}.onnx"] if args.onnx else []
    return [sys.executable, common.HERE / "peers.py", peer, folder, str(args.seconds), *onnx]


def measure(trestle: str, folder: Path, args: argparse.Namespace) -> tuple[Timings, Timings, str]:
    """Return the milliseconds of a warm call and to the first result for each runtime, and the kernels that Trestle used."""
    peers = [peer for peer in args.against if not (folder.name.startswith("train") and peer in CANNOT_TRAIN)]
    runs: dict[str, list[dict[str, float]]] = {}
    for _ in range(args.rounds):
        for peer in list(peers):
            try:
                run = common.figures(*peer_command(peer, folder, args))
                runs.setdefault(peer, []).append(run)
            except RuntimeError as error:
                print(f"{folder.name}: leaving out {PEERS[peer]}: {error}", file=sys.stderr)
                peers.remove(peer)
        runs.setdefault("trestle", []).append(common.bench(trestle, folder / "model", folder, f"--duration={args.seconds}s"))
    if not peers:
        sys.exit(f"{folder.name}: no peer could run it")
    warm, first = ({who: min(run[key] for run in runs[who]) for who in runs} for key in ("p50_ms", "first_ms"))
    return warm, first, str(runs["trestle"][0]["kernels"])


def verdict(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio >= 1 else f"{ratio:.2f} (loss)"


def main() -> None:
    parser = common.options(__doc__, [])
    parser.add_argument("--against", nargs="+", default=list(PEERS), choices=PEERS)
    common.add_race_options(parser)
    parser.add_argument("--onnx", type=Path, metavar="FOLDER", help="a folder with a WORKLOAD.onnx for each workload, in place of converting with tf2onnx")
    parser.add_argument("--others", action="store_true", help="time the further architectures and batch sizes")
    args = parser.parse_args()
    if args.update and args.workloads:
        parser.error("--update writes whole tables, so it takes no workloads")
    trestle, columns = common.binary(args.trestle), [*args.against, "trestle"]
    warm_rows, first_rows, ratios = [], [], []
    for name in args.workloads or (OTHERS if args.others else WORKLOADS):
        print(f"timing {name}", file=sys.stderr)
        folder = common.workload(args.models, name)
        check(trestle, folder)
        warm, first, kernels = measure(trestle, folder, args)
        ratio = min(time for who, time in warm.items() if who != "trestle") / warm["trestle"]
        if name != NO_ARITHMETIC:
            ratios.append(ratio)
        warm_rows.append([name, *(common.number(warm.get(who)) for who in columns), verdict(ratio)])
        first_rows.append([name, *(common.number(first.get(who)) for who in columns)])
    if ratios and not args.others:
        warm_rows.append([f"geometric mean, without {NO_ARITHMETIC}", *[""] * len(columns), verdict(statistics.geometric_mean(ratios))])
    header = ["Workload", *(PEERS.get(who, "Trestle") for who in columns)]
    caption = (
        f"Milliseconds for a warm call on {common.THREADS} cores of {common.processor()}, with Trestle's `{kernels}` kernels.\n"
        f"Each is the median of {args.seconds:g} s of calls, in the best round of {args.rounds}. The ratio is the fastest peer's time over Trestle's."
    )
    if args.others:
        common.publish("other models", [*header, "Ratio"], warm_rows, args.update, caption)
        return
    common.publish("warm calls", [*header, "Ratio"], warm_rows, args.update, caption, [common.README, common.PERFORMANCE])
    common.publish("first results", header, first_rows, args.update)


if __name__ == "__main__":
    main()
