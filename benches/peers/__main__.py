"""Races gdfc against the engines that are installed, on the same weights and inputs, and prints Markdown tables.

Options that are not listed here go to `gdfc bench`: --model, --weights, --nc, --imgsz, --batch, --device, --threads;
with --train also --data and --amp.
"""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from engines import PEERS
from ours import gdfc_cases
from race import race
from tables import markdown, record
from training import race_training
from training_step import FORMS

ROOT = Path(__file__).resolve().parents[2]
# The options of each part, and the seconds of a turn in it.
PARTS = {"models": ([], 0.4), "ops": (["--ops"], 0.03)}
# They read their input where it lies.
FRAME_PEERS = ["openvino", "onnxruntime"]


def parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog="python benches/peers", description=__doc__, allow_abbrev=False)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/gdfc", help="default: the release build")
    parser.add_argument("--peers", nargs="+", choices=PEERS | FORMS, help="default: those that suit the device")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--only", choices=PARTS, help="whole models, or the signature ops alone (default: both)")
    part.add_argument("--frames", action="store_true", help="race from frame to boxes on the CPU; give --source")
    part.add_argument("--train", action="store_true", help="race the training step against PyTorch's")
    parser.add_argument("--rounds", type=int, help="turns of each engine at each case (default: 10, or 5 with --train)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="a new file for every sample")
    arguments, passed_on = parser.parse_known_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not there: run cargo build --release, or give --binary")
    suitable = list(FORMS if arguments.train else FRAME_PEERS if arguments.frames else PEERS)
    if any(name not in suitable for name in arguments.peers or []):
        parser.error(f"the peers of this race are {', '.join(suitable)}")
    if arguments.frames:
        arguments.only, arguments.peers = "models", arguments.peers or suitable
    if arguments.rounds is None:
        arguments.rounds = 5 if arguments.train else 10
    if arguments.rounds < 1:
        parser.error("--rounds is at least 1")
    if arguments.json and (arguments.json.exists() or not arguments.json.parent.is_dir()):
        parser.error(f"--json needs a new file in a folder that exists, not {arguments.json}")
    return arguments, passed_on


def choose(asked: list[str] | None, device: str) -> list[str]:
    """A peer that was asked for must run. Any other is left out, with a note, if it is not installed."""
    chosen = []
    for name in asked or [name for name, peer in PEERS.items() if device in peer.default_on]:
        missing = ", ".join(PEERS[name].missing())
        if device not in PEERS[name].devices:
            sys.exit(f"error: {name} is not raced on {device}")
        elif missing and asked:
            sys.exit(f"error: {name} needs the packages {missing}")
        elif missing:
            print(f"note: {name} is left out, as it needs the packages {missing}", file=sys.stderr)
        else:
            chosen.append(name)
    return chosen


def race_detection(arguments: argparse.Namespace, passed_on: list[str]) -> list[dict[str, Any]]:
    torch.set_grad_enabled(False)
    records: list[dict[str, Any]] = []
    for part in [arguments.only] if arguments.only else PARTS:
        options, seconds = PARTS[part]
        with gdfc_cases(arguments.binary.absolute(), options + passed_on) as cases:
            engines = choose(arguments.peers, cases[0].facts["device"].split(":")[0])
            lanes = race(
                [replace(case, frame_to_boxes=arguments.frames) for case in cases], engines, arguments.rounds, seconds
            )
        versions = {engine: PEERS[engine].version() for engine in engines}
        print(markdown(lanes, versions), flush=True)
        records += [record(lane, versions) for lane in lanes]
        if arguments.json:
            arguments.json.write_text(json.dumps(records))
        # The ops take their shapes from a seeded GDFC-YOLO.
        if not any(entry["model"].startswith("gdfc-yolo") and entry["weights"] == "seeded" for entry in records):
            break
    return records


def main() -> None:
    arguments, passed_on = parse()
    if arguments.train:
        binary, version = arguments.binary.absolute(), PEERS["pytorch"].version()
        records = race_training(binary, passed_on, arguments.peers, arguments.rounds, version, arguments.json)
    else:
        records = race_detection(arguments, passed_on)
    if failures := sum(bool(entry["failure"]) for entry in records):
        sys.exit(f"error: {failures} times are missing, as a peer failed or disagreed")


if __name__ == "__main__":
    main()
