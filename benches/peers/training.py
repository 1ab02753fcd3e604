"""Races gdfc's training step against PyTorch's, from the same weights and on the same batch."""

import json
import multiprocessing
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ours import Case, gdfc_cases
from race import SECONDS_BETWEEN_TURNS, Lane
from tables import milliseconds, record, remarks
from training_step import FORMS, serve

SECONDS_A_TURN = 0.3
# On each term of the first loss. Rounding moves some anchors from one box to another.
FP32_TOLERANCE, MIXED_TOLERANCE = 1e-3, 5e-2


@dataclass
class TrainingLane(Lane):
    arithmetic: str = ""
    # Of its process: `peak_host_bytes` and `peak_card_bytes`, and for PyTorch `idle_host_bytes`, before any model.
    memory: dict[str, int | None] = field(default_factory=dict)


def our_lane(case: Case) -> TrainingLane:
    facts = case.facts
    memory = {key: facts[key] for key in ("peak_host_bytes", "peak_card_bytes")}
    engine = "gdfc" if facts["amp"] else "gdfc --amp false"
    arithmetic = facts["arithmetic"].split(", ")[-1] if facts["device"] == "cpu" else "FP16"
    return TrainingLane(case, engine, case.turn, arithmetic=arithmetic, memory=memory)


@contextmanager
def peer_lane(case: Case, name: str) -> Iterator[TrainingLane]:
    """In a process of its own, so that its peak memory is its own. Its failure does not cost the others their times."""
    print(f"preparing {name} for {case.title}", file=sys.stderr, flush=True)
    # Each process is forked from one that has imported PyTorch and done nothing else, which saves seconds.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["training_step", "torch._dynamo"])
    near, far = context.Pipe()
    process = context.Process(target=serve, args=(far, case.facts, name), daemon=True)
    process.start()
    far.close()
    lane = TrainingLane(case, name)
    try:
        enter(lane, near)
        yield lane
    finally:
        process.kill()
        process.join()


def enter(lane: TrainingLane, pipe: Connection) -> None:
    try:
        lane.error, lane.arithmetic = pipe.recv()
    except EOFError:
        lane.failure = "its process failed"
        return

    def turn(seconds: float) -> list[float]:
        pipe.send(seconds)
        samples, lane.memory = pipe.recv()
        return list(samples)

    is_exact = lane.arithmetic == "FP32" and lane.case.facts["arithmetic"].endswith("FP32")
    tolerance = FP32_TOLERANCE if is_exact else MIXED_TOLERANCE
    if lane.error is not None and lane.error <= tolerance:
        lane.turn = turn
    else:
        lane.failure = f"its loss differs from gdfc's by {lane.error:.1e}, over {tolerance:.0e}"


def race(ours: list[Case], forms: list[str], rounds: int) -> list[TrainingLane]:
    """`ours` is one case in each of gdfc's precisions. The peers are checked against the last, the most exact."""
    with ExitStack() as processes:
        lanes = [*map(our_lane, ours), *(processes.enter_context(peer_lane(ours[-1], name)) for name in forms)]
        for _ in range(rounds):
            for lane in lanes:
                if lane.turn:
                    time.sleep(SECONDS_BETWEEN_TURNS)
                    samples = lane.turn(SECONDS_A_TURN)
                    lane.samples += [] if lane.case.facts["times_withheld"] else samples
    return lanes


def markdown(races: list[list[TrainingLane]], version: str) -> str:
    header = ["Model", "Batch", "Engine", "Arithmetic", "ms a step", "Photos/s", "Over the fastest peer"]
    header += ["Peak host MB", "Peak card MB"]
    rows = [header, ["---", "---:", "---", "---", *["---:"] * 5]]
    for lanes in races:
        fastest = min((lane.median for lane in lanes if lane.median and lane.engine in FORMS), default=None)
        for lane in lanes:
            batch, median = lane.case.facts["batch"], lane.median
            speed = [f"{1e3 * batch / median:.1f}" if median else "-"]
            speed.append(f"{fastest / median:.2f}x" if fastest and median else "-")
            peaks = [lane.memory.get(key) for key in ("peak_host_bytes", "peak_card_bytes")]
            shown = "failed" if lane.failure else milliseconds(median)
            rows.append([lane.case.title, str(batch), lane.engine, lane.arithmetic, shown, *speed])
            rows[-1] += [f"{peak / 1e6:.0f}" if peak else "-" for peak in peaks]

    every = [lane for lanes in races for lane in lanes]
    facts = every[0].case.facts
    hardware = facts["card"] or f"{facts['processor']}, {facts['threads']} threads"
    notes = [f"Medians of a training step with its update on {hardware}, against PyTorch {version}."]
    if facts["times_withheld"]:
        notes = [f"A rehearsal on {hardware}, with the peers on the CPU. No times: {facts['times_withheld']}."]
    if idle := max(lane.memory.get("idle_host_bytes") or 0 for lane in every):
        notes.append(f"Of PyTorch's host memory, {idle / 1e6:.0f} MB are taken before it has a model.")
    notes += remarks(every, "first losses")
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in rows), "", *notes, ""])


def race_training(
    binary: Path, options: list[str], asked: list[str] | None, rounds: int, version: str, file: Path | None
) -> list[dict[str, Any]]:
    """Prints the table, and returns a record a lane. `file` has the records so far after each case."""
    races: list[list[TrainingLane]] = []
    records: list[dict[str, Any]] = []
    with ExitStack() as processes:
        precisions = [processes.enter_context(gdfc_cases(binary, ["--train", *options]))]
        facts = precisions[0][0].facts
        if facts["arithmetic"].endswith("BF16 products") and not any(word.startswith("--amp") for word in options):
            precisions.append(processes.enter_context(gdfc_cases(binary, ["--train", "--amp=false", *options])))
        device = facts["device"].split(":")[0]
        forms = asked or [name for name, form in FORMS.items() if device in form.default_on and form.suits(device)]
        for ours in zip(*precisions, strict=True):
            if ":" in ours[0].facts["model"]:
                sys.exit(f"error: the peers run models without switches, not {ours[0].facts['model']}")
            races.append(race(list(ours), forms, rounds))
            for lane in races[-1]:
                own = record(lane, dict.fromkeys(FORMS, version))
                records.append(own | {"train": True, "arithmetic": lane.arithmetic} | lane.memory)
            if file:
                file.write_text(json.dumps(records))
    print(markdown(races, version), flush=True)
    return records
