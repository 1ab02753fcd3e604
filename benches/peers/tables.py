"""A race's results, as Markdown and as JSON."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from race import Lane

NOISY_SPREAD = 0.10
FEWEST_SAMPLES = 5


def milliseconds(time: float | None) -> str:
    return "-" if time is None else f"{time:#.3g}" if time < 100 else f"{time:.0f}"


def row(lanes: list[Lane]) -> list[str]:
    """For one case. gdfc's lane is the first."""
    ours, *peers = lanes
    facts = ours.case.facts
    cells = [ours.case.title, str(facts["batch"]), milliseconds(ours.median)]
    for peer in peers:
        ratio = f" ({peer.median / ours.median:.2f}x)" if peer.median and ours.median else ""
        cells.append("failed" if peer.failure else milliseconds(peer.median) + ratio)
    if ours.case.is_op:
        copy = facts["copy_bytes_per_second"]
        cells.append(f"{1e3 * facts['bytes'] / ours.median / copy:.0%}" if ours.median and copy else "-")
    return cells


def markdown(lanes: list[Lane], versions: dict[str, str]) -> str:
    first = lanes[0].case
    facts = first.facts
    header = ["Op" if first.is_op else "Model", "Batch", "gdfc", *(" ".join(peer) for peer in versions.items())]
    header += ["gdfc's share of copy bandwidth"] * first.is_op
    rows = [header, ["---", *["---:"] * (len(header) - 1)]]
    rows += [row(list(own)) for _, own in groupby(lanes, lambda lane: lane.case.index)]

    hardware = f"{facts['card']}, FP16" if facts["card"] else f"{facts['processor']}, {facts['threads']} threads, FP32"
    stage = " from frame to boxes" * first.frame_to_boxes
    notes = [f"Median milliseconds a batch{stage} on {hardware}. In brackets, that peer's time over gdfc's."]
    if facts["times_withheld"]:
        notes = [f"A rehearsal on {hardware}, with the peers on the CPU in FP32. No times: {facts['times_withheld']}."]
    notes += remarks(lanes, "outputs")
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in rows), "", *notes, ""])


def remarks(lanes: Sequence[Lane], compared: str) -> list[str]:
    """How far the figures can be trusted."""
    notes = []
    if errors := [lane.error for lane in lanes if lane.error is not None and not lane.failure]:
        notes.append(f"The peers' {compared} are within {max(errors):.0e} of gdfc's.")
    if noisy := [lane for lane in lanes if (lane.spread or 0) > NOISY_SPREAD]:
        worst = max(noisy, key=lambda lane: lane.spread or 0)
        notes.append(
            f"Noisy: the quartiles of {len(noisy)} times lie over {NOISY_SPREAD:.0%} apart, "
            f"{worst.spread:.0%} for {worst.engine} on {worst.case.title}."
        )
    if any(0 < len(lane.samples) < FEWEST_SAMPLES for lane in lanes):
        notes.append(f"Some medians are of fewer than {FEWEST_SAMPLES} runs: raise --rounds.")
    notes += [f"{lane.engine} on {lane.case.title} was not timed: {lane.failure}." for lane in lanes if lane.failure]
    return notes


def record(lane: Lane, versions: dict[str, str]) -> dict[str, Any]:
    facts = lane.case.facts
    kept = ("model", "op", "input", "imgsz", "batch", "weights", "device", "card", "driver", "processor", "threads")
    return {key: facts[key] for key in kept if key in facts} | {
        "engine": lane.engine,
        "version": versions.get(lane.engine, facts["version"]),
        "median_ms": lane.median,
        "error": lane.error if lane.turn else None,
        "failure": lane.failure,
        "samples_ms": lane.samples,
    }
