"""gdfc's side of the race: a running `gdfc bench --lockstep`, and the tensors that it shares."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Case:
    index: int
    facts: dict[str, Any]  # an entry of `gdfc bench --json`, without times
    process: subprocess.Popen[str]
    frame_to_boxes: bool = False

    @property
    def is_op(self) -> bool:
        return "op" in self.facts

    @property
    def title(self) -> str:
        name, sides = ("op", "input") if self.is_op else ("model", "imgsz")
        return f"{self.facts[name]} {'x'.join(map(str, self.facts[sides]))}"

    def turn(self, seconds: float) -> list[float]:
        """Milliseconds of each run, of which there is at least one, except on the simulator."""
        request = {"case": self.index, "seconds": seconds, "frame_to_boxes": self.frame_to_boxes}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return [float(time) for time in answer(self.process)]


def read_tensors(file: str) -> dict[str, Tensor]:
    """A case's weights, `input`, and gdfc's outputs. They are all FP32, so PyTorch alone can read the file."""
    data = bytearray(Path(file).read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    values = torch.frombuffer(data, dtype=torch.float32, offset=start)
    return {
        name: values[place["data_offsets"][0] // 4 : place["data_offsets"][1] // 4].view(place["shape"]).clone()
        for name, place in json.loads(data[8:start]).items()
    }


def answer(process: subprocess.Popen[str]) -> Any:
    line = process.stdout.readline() if process.stdout else ""
    if not line:
        # It has said why.
        sys.exit(process.wait() or 1)
    return json.loads(line)


@contextmanager
def gdfc_cases(binary: Path, options: list[str]) -> Iterator[list[Case]]:
    command = [str(binary), "bench", "--lockstep", *options]
    # Its tensors go in a folder of ours, so that they are removed however it ends.
    with tempfile.TemporaryDirectory() as folder:
        settings = os.environ | {"TMPDIR": folder}
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=settings) as gdfc:
            yield [Case(index, facts, gdfc) for index, facts in enumerate(answer(gdfc))]
