"""Time Trestle beside TensorFlow, XLA, TensorFlow Lite and ONNX Runtime.

Run it on an idle machine, with a Python that has TensorFlow. Each round times every peer and then
`trestle bench`, each in a process of its own; a figure is the best over the rounds. A peer that cannot run
a workload, or is not installed, is left out of that row. A wrong result from Trestle ends the run.
"""

from __future__ import annotations

import json
import statistics
import sys
import tempfile
from pathlib import Path

import common
import numpy as np

WORKLOADS = ["resnet50", "mobilenet_v2", "bert", "lstm", "recommender", "dense", "nbody", "train_cnn", "tiny"]
PEERS = {"tf": "TensorFlow", "xla": "XLA", "tflite": "TensorFlow Lite", "ort": "ONNX Runtime"}
CANNOT_TRAIN = ("tflite", "ort")
MAX_ERROR = 1e-3  # relative to the largest wanted value

Timings = dict[str, float]


def check(trestle: str, folder: Path, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "got.json"
        common.output(trestle, "run", folder / "model", "--inputs", folder / "inputs.npz", "--out", out, *flags)
        got = np.array(json.loads(out.read_text())["y"]["values"], dtype=np.float32)
    want = np.load(folder / "want.npz")["y"].ravel()
    if got.shape != want.shape or not np.abs(got - want).max() <= MAX_ERROR * np.abs(want).max():
        sys.exit(f"{folder.name}: Trestle's result is not TensorFlow's")


def measure(trestle: str, folder: Path, peers: list[str], rounds: int) -> tuple[Timings, Timings]:
    """Return the milliseconds of a warm call and to the first result, for each runtime."""
    peers = [peer for peer in peers if not (folder.name.startswith("train") and peer in CANNOT_TRAIN)]
    runs: dict[str, list[dict[str, float]]] = {}
    for _ in range(rounds):
        for peer in list(peers):
            try:
                run = common.figures(sys.executable, common.HERE / "peers.py", peer, folder)
                runs.setdefault(peer, []).append(run)
            except RuntimeError as error:
                print(f"{folder.name}: leaving out {PEERS[peer]}: {error}", file=sys.stderr)
                peers.remove(peer)
        runs.setdefault("trestle", []).append(common.bench(trestle, folder / "model", folder))
    if not peers:
        sys.exit(f"{folder.name}: no peer could run it")
    warm, first = ({who: min(run[key] for run in runs[who]) for who in runs} for key in ("p50_ms", "first_ms"))
    return warm, first


def main() -> None:
    parser = common.options(__doc__, WORKLOADS)
    parser.add_argument("--against", nargs="+", default=list(PEERS), choices=PEERS)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    trestle, columns = common.binary(args.trestle), [*args.against, "trestle"]
    warm_rows, first_rows, ratios = [], [], []
    for name in args.workloads:
        print(f"timing {name}", file=sys.stderr)
        folder = common.workload(args.models, name)
        check(trestle, folder)
        warm, first = measure(trestle, folder, args.against, args.rounds)
        ratio = min(time for who, time in warm.items() if who != "trestle") / warm["trestle"]
        if name != "tiny":  # it times the hop over the bus, which the peers do not make
            ratios.append(ratio)
        warm_rows.append([name, *(common.number(warm.get(who)) for who in columns), f"{ratio:.2f}"])
        first_rows.append([name, *(common.number(first.get(who)) for who in columns)])
    if ratios:
        warm_rows.append(["geometric mean, without tiny", *[""] * len(columns), f"{statistics.geometric_mean(ratios):.2f}"])
    header = ["Workload", *(PEERS.get(who, "Trestle") for who in columns)]
    common.publish("warm calls", [*header, "Ratio"], warm_rows, args.update)
    common.publish("first results", header, first_rows, args.update)


if __name__ == "__main__":
    main()
