"""Time calls whose shapes vary, when each shape is new and when it has been seen, beside TensorFlow. It needs Linux.

Two copies of a model get one call of its largest shape and two idle seconds, and one of them then gets some other shapes.
Both are timed on those, in alternating blocks of calls, so that a machine whose speed drifts slows both alike.
Trestle is called through its Python client, and TensorFlow's sessions in this process.
"""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common
import numpy as np
import peers
from resources import memory

sys.path.insert(0, str(common.HERE.parent / "clients" / "python" / "src"))
import trestle

Call = Callable[[np.ndarray], np.ndarray]
CALLERS, BLOCKS = 16, 25
random = np.random.default_rng(1)


def tokens(*shape: int) -> np.ndarray:
    return random.integers(1, 8192, shape, np.int32)


def normal(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def pairs(count: int, first: range, second: range) -> list[tuple[int, int]]:
    """Return the largest pair of sizes, and some others that all differ."""
    every = [(a, b) for a in first for b in second]
    return [every[-1], *(every[i] for i in random.permutation(len(every) - 1)[:count])]


def sizes(most: int) -> list[int]:
    return [most, *(random.permutation(most - 1) + 1).tolist()]


# Each has its model, and its inputs with the largest first.
WORKLOADS: dict[str, tuple[str, Callable[[], list[np.ndarray]]]] = {
    "lengths": ("encoder", lambda: [tokens(1, n) for n in sizes(256)]),
    "batches": ("encoder", lambda: [tokens(*pair) for pair in pairs(400, range(1, 9), range(8, 129))]),
    "rows": ("rows", lambda: [normal(n, 256) for n in sizes(512)]),
    "frames": ("frames", lambda: [normal(1, n, 80) for n in sizes(400)]),
    "images": ("images", lambda: [normal(1, *pair, 3) for pair in pairs(500, range(160, 385), range(160, 385))]),
    "bags": ("bags", lambda: [tokens(64, 64) * (random.permutation(4096) < 2 * n).reshape(64, 64) for n in sizes(2048)]),
}


def model_folder(models: Path, name: str) -> Path:
    if not (models / name / "model").exists():
        subprocess.run([sys.executable, common.HERE / "open_models.py", models, name], check=True, stdout=sys.stderr)
    return models / name


def tensorflow(folder: Path) -> Call:
    """Load a model, and return a function that calls it on any input."""
    given = {"x": np.empty(0)}
    call = peers.session(folder, given)

    def call_on(x: np.ndarray) -> np.ndarray:
        given["x"] = x
        return call()

    return call_on


def timed(call: Call, inputs: Sequence[np.ndarray], callers: int = 1) -> tuple[float, list[np.ndarray]]:
    """Return the milliseconds for each input, and the results."""
    with ThreadPoolExecutor(callers) as pool:
        start = time.perf_counter()
        results = list(pool.map(call, inputs) if callers > 1 else map(call, inputs))
        return (time.perf_counter() - start) * 1e3 / len(inputs), results


def new_and_seen(fresh: Call, warmed: Call, inputs: list[np.ndarray]) -> tuple[float, float, list[np.ndarray]]:
    """Return the mean milliseconds of a new shape and of a seen one, and the results for the new ones."""
    timed(warmed, inputs)
    totals, results, size = {fresh: 0.0, warmed: 0.0}, [], len(inputs) // BLOCKS
    for start in range(0, len(inputs), size):
        for call in (fresh, warmed) if start // size % 2 else (warmed, fresh):
            mean, given = timed(call, inputs[start : start + size])
            totals[call] += mean * len(given)
            results += given if call is fresh else []
    return totals[fresh] / len(inputs), totals[warmed] / len(inputs), results


def measure(binary: str, folder: Path, inputs: list[np.ndarray]) -> list[str]:
    with trestle.load(folder / "model", binary=binary) as fresh, trestle.load(folder / "model", binary=binary) as warmed:
        for model in fresh, warmed:
            model(x=inputs[0])
        time.sleep(2)
        process = Path("/proc", str(warmed.pid))
        before = memory(process, "VmRSS")
        new, seen, got = new_and_seen(lambda x: fresh(x=x)["y"], lambda x: warmed(x=x)["y"], inputs[1:])
        growth = memory(process, "VmRSS") - before
    sessions = tensorflow(folder), tensorflow(folder)
    for session in sessions:
        session(inputs[0])
    peer_new, peer_seen, want = new_and_seen(*sessions, inputs[1:])
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * max(1, np.abs(theirs).max()))
    return [str(len(inputs) - 1), *map(common.number, (peer_new, peer_seen, new, seen)), f"{new / seen:.2f}", f"{growth:.0f}"]


def cold_start(binary: str, folder: Path) -> str:
    inputs = [tokens(1, n) for n in random.integers(1, 257, 512)]
    with trestle.load(folder / "model", binary=binary) as model:
        cold, warm = (timed(lambda x: model(x=x)["y"], inputs, CALLERS)[0] for _ in range(2))
    return f"From a cold start, {CALLERS} callers' first {len(inputs)} calls of mixed lengths get {warm / cold:.0%} of their warm throughput."


def first_tokens(binary: str, folder: Path) -> str:
    start, prompt = time.perf_counter(), tokens(1) % 4096
    with trestle.load(folder / "model", binary=binary) as model:
        got, ours = model(x=prompt)["y"], time.perf_counter() - start
    start = time.perf_counter()
    want, theirs = tensorflow(folder)(prompt), time.perf_counter() - start
    np.testing.assert_array_equal(got, want)
    return f"Loading a decoder whose caches grow, and making {len(got) - 1} tokens, takes {ours * 1e3:.0f} ms, and {theirs * 1e3:.0f} ms in TensorFlow."


def main() -> None:
    args = common.options(__doc__, list(WORKLOADS)).parse_args()
    binary = common.binary(args.trestle)
    rows = [[name, *measure(binary, model_folder(args.models, WORKLOADS[name][0]), WORKLOADS[name][1]())] for name in args.workloads]
    notes = cold_start(binary, model_folder(args.models, "encoder")), first_tokens(binary, model_folder(args.models, "decoder"))
    caption = "\n".join([*notes, f"These are mean milliseconds for a call, on {common.THREADS} cores of {common.processor()}."])
    header = ["Workload", "Shapes", "TensorFlow, new", "TensorFlow, seen", "Trestle, new", "Trestle, seen", "New over seen", "Memory gained, MB"]
    common.publish("shapes", header, rows, args.update, caption)


if __name__ == "__main__":
    main()
