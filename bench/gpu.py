"""Time Trestle on a PJRT plug-in beside the same StableHLO run by JAX, transfers included in both.

Run it on an idle machine, with a Python that has JAX for the same device; making a workload that is missing needs
TensorFlow too. Each side runs in a process of its own, so that only one holds the device at a time. Trestle's time also
includes the bus. A result that is not TensorFlow's ends the run.
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

import common
import compare


def measure(trestle: str, folder: Path, flags: list[str], rounds: int) -> list[float]:
    """Return the milliseconds of a warm call for JAX and for Trestle."""
    compare.check(trestle, folder, *flags)
    with tempfile.TemporaryDirectory() as modules:
        common.output(trestle, "explain", folder / "model", "--inputs", folder / "inputs.npz", "--stablehlo", modules)
        manifest = json.loads(Path(modules, "manifest.json").read_text())
        if manifest["host_control"] or not all("file" in fragment for fragment in manifest["fragments"]):
            raise RuntimeError("part of it runs on the host, so JAX cannot run its modules alone")
        runs = [
            (common.figures(sys.executable, common.HERE / "jax_peer.py", modules, folder), common.bench(trestle, folder / "model", folder, *flags))
            for _ in range(rounds)
        ]
    return [min(run["p50_ms"] for run in side) for side in zip(*runs, strict=True)]


def main() -> None:
    parser = common.options(__doc__, compare.WORKLOADS, publishes=False)
    parser.add_argument("--plugin", required=True, help="the PJRT plug-in, such as JAX's own xla_cuda_plugin.so")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    trestle, flags, rows = common.binary(args.trestle, "-tags=pjrt"), [f"--device=pjrt:{args.plugin}", "--timeout=10m"], []
    for name in args.workloads:
        print(f"timing {name}", file=sys.stderr)
        try:
            jax, ours = measure(trestle, common.workload(args.models, name), flags, args.rounds)
            rows.append([name, common.number(jax), common.number(ours), f"{ours / jax:.2f}"])
        except RuntimeError as error:
            print(f"leaving out {name}: {error}", file=sys.stderr)
    if not rows:
        sys.exit("no workload could be timed")
    common.publish("gpu", ["Workload", "JAX, ms", "Trestle, ms", "Trestle / JAX"], rows, update=False)


if __name__ == "__main__":
    main()
