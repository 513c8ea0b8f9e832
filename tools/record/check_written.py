"""Check that TensorFlow loads what Trestle writes, and gets the same answers from it.

GRAPHS=$folder go test -count=1 ./pkg/build
EXPORTS=$folder go test -count=1 -run Export ./pkg/stack
python tools/record/check_written.py $folder
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from cases import ObjectReplay, Replay, Step, decode, tf1

PROGRAMS = Path(__file__).resolve().parents[2] / "testdata" / "conformance" / "programs"


def compare(got: Any, want: Any) -> None:
    if np.asarray(want).dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)
    else:
        np.testing.assert_array_equal(got, want)


def check_graph(path: Path) -> str:
    """A graph from the builder holds the result that it should give for x = 2."""
    replay = Replay(path)
    replay.run(Step(targets=["init"]))
    compare(*replay.run(Step({"x": np.float32(2)}, ["result", "want"])).values())
    return "a session"


def check_wrapped(path: Path) -> str:
    """So does the one that was exported, and TensorFlow can save its state again."""
    with tf1.Session(graph=tf.Graph()) as session, tempfile.TemporaryDirectory() as scratch:
        saver = tf1.saved_model.load(session, ["serve"], str(path)).saver_def
        compare(*session.run(["result:0", "want:0"]))
        session.run(saver.save_tensor_name, {saver.filename_tensor_name: f"{scratch}/again"})
    outputs = ObjectReplay(path).run(Step(signature="serving_default"))
    compare(outputs["result"], outputs["want"])
    return "a session and tf.saved_model.load"


def check_export(path: Path) -> str:
    """An exported case must answer its last call as the model did when it was recorded."""
    suite, name = path.name.split(".")
    cases = (json.loads(line) for line in (PROGRAMS / f"{suite}.jsonl").read_text().splitlines())
    last = next(case for case in cases if case["name"] == f"{suite}/{name}")["steps"][-1]
    if "wrt" in last:
        Replay(path)
        return "a session, which only loaded it"
    feeds = {key: decode(tensor, PROGRAMS) for key, tensor in last.get("feeds", {}).items()}
    step = Step(feeds, last.get("fetches", []), last.get("targets", []), last.get("signature", ""))
    loaders: dict[str, type[Replay]] = {}
    if suite != "objects":  # a session cannot restore even the originals of these
        loaders["a session"] = Replay
    if step.signature and not name.startswith("v1_"):
        loaders["tf.saved_model.load"] = ObjectReplay
    for loader in loaders.values():
        outputs = loader(path).run(step)
        for key, want in last["want"].items():
            compare(outputs[key], decode(want, PROGRAMS))
    return " and ".join(loaders)


def main() -> None:
    for path in sorted(Path(sys.argv[1]).iterdir()):
        check = check_graph if path.is_file() else check_wrapped if path.name == "built" else check_export
        print(f"{path.name}: passes through {check(path)}")


if __name__ == "__main__":
    main()
