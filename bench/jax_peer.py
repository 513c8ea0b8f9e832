"""Time JAX on the modules that `trestle explain --stablehlo` wrote for a workload: python jax_peer.py MODULES FOLDER/NAME

Prints one line of JSON with p50_ms. As in Trestle, weights and variables stay on the device, and each call sends
its inputs there and fetches its outputs and the reports of its checks.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import jax
import jax.extend
import numpy as np

Slot = dict[str, Any]


def key(slot: Slot) -> tuple[str, str]:
    return slot["kind"], slot.get("weight", "") if slot["kind"] == "constant" else slot.get("name", "")


def caller(modules: Path, inputs: dict[str, np.ndarray]) -> Callable[[], object]:
    manifest, weights = json.loads((modules / "manifest.json").read_text()), np.load(modules / "weights.npz")
    backend, steps = jax.extend.backend.get_backend(), []
    values: dict[tuple[str, str], Any] = {}
    for fragment in manifest["fragments"]:
        values |= {key(slot): jax.device_put(weights[slot["weight"]]) for slot in fragment["parameters"] if "weight" in slot}
        executable = backend.compile_and_load((modules / fragment["file"]).read_text(), backend.devices()[:1])
        steps.append((executable, [key(slot) for slot in fragment["parameters"]], [key(slot) for slot in fragment["results"]]))
    outputs = [key(slot) for slot in manifest["outputs"].values()]

    def call() -> object:
        values.update({("input", name): jax.device_put(value) for name, value in inputs.items()})
        for executable, parameters, results in steps:
            values.update(zip(results, executable.execute([values[parameter] for parameter in parameters]), strict=True))
            if results[-1][0] == "report" and np.asarray(values[results[-1]])[0]:
                sys.exit("a check failed")
        return [np.asarray(values[output]) for output in outputs]

    return call


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print(json.dumps({"p50_ms": common.median_ms(caller(Path(sys.argv[1]), dict(np.load(Path(sys.argv[2], "inputs.npz")))), 2.0)}))
