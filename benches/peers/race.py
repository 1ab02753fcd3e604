"""Checks each peer against gdfc, then times them all in turns, by the same clocks as `gdfc bench`."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from engines import PEERS, Run
from ours import Case
from problem import Problem

# As in src/bin/gdfc/bench/ops.rs.
GPU_OP_REPEATS = 20
# Enough for cuDNN to tune and for PyTorch to compile.
WARM_UP_RUNS = 3
# The last engine's threads stop spinning within this.
SECONDS_BETWEEN_TURNS = 0.02

Turn = Callable[[float], list[float]]  # at least one run, and so many seconds of them -> milliseconds of each


@dataclass
class Lane:
    """One engine on one case. Without a `turn` it is out of the race, and `failure` says why."""

    case: Case
    engine: str
    turn: Turn | None = None
    error: float | None = None
    failure: str | None = None
    samples: list[float] = field(default_factory=list)

    @property
    def median(self) -> float | None:
        return statistics.median(self.samples) if self.samples else None

    @property
    def spread(self) -> float | None:
        """Of the middle half of the samples, as a share of the median."""
        if len(self.samples) < 2:
            return None
        low, middle, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / middle


def by_host_clock(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return 1e3 * (time.perf_counter() - start)


class Graphed:
    """A run, or an op's repeats, as one CUDA graph."""

    def __init__(self, run: Run, repeats: int):
        # The graph holds only addresses, so what they point into must stay.
        self.source, self.repeats = run, repeats
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        self.events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for _ in range(WARM_UP_RUNS):
                run()
        with torch.cuda.graph(self.graph, stream=self.stream):
            for _ in range(repeats):
                self.outputs = run()
        self.current = torch.cuda.current_stream()
        # The check must see what the graph computes, not what the warm-up left.
        for output in self.outputs:
            output.fill_(torch.nan)
        self.replay()

    def replay(self) -> None:
        self.graph.replay()
        self.current.synchronize()

    def by_device_clock(self) -> float:
        start, end = self.events
        # The first replay keeps the card busy while the host queues the second.
        self.graph.replay()
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / self.repeats


def take_turn(sample: Callable[[], float], seconds: float) -> list[float]:
    end = time.perf_counter() + seconds
    samples = [sample()]
    while time.perf_counter() < end:
        samples.append(sample())
    return samples


def frame_to_boxes(network: Run, problem: Problem) -> Callable[[], float]:
    import frames  # Nothing else needs OpenCV.

    run, kept = frames.around(network, problem), problem.input.clone()
    found = run()
    # The next peer's network is checked on it.
    problem.input.copy_(kept)
    if not all(frames.agree(boxes, problem.detections.numpy()) for boxes in found):
        raise ValueError("its boxes are not gdfc's")
    return partial(by_host_clock, run)


def enter(problem: Problem, engine: str) -> Lane:
    """One peer's failure must not cost the others their times."""
    lane = Lane(problem.case, engine)
    print(f"preparing {engine} for {problem.case.title}", file=sys.stderr, flush=True)
    sample: Callable[[], float]
    try:
        run = PEERS[engine].prepare(problem)
        if problem.device.type == "cpu":
            outputs, sample = run(), partial(by_host_clock, run)
        else:
            graphed = Graphed(run, GPU_OP_REPEATS if problem.case.is_op else 1)
            outputs = graphed.outputs
            sample = graphed.by_device_clock if problem.case.is_op else partial(by_host_clock, graphed.replay)
        lane.error = problem.error(outputs)
        if problem.case.frame_to_boxes:
            sample = frame_to_boxes(run, problem)
    except Exception as error:  # noqa: BLE001
        print(f"{engine} failed: {error}", file=sys.stderr)
        lane.failure = f"failed with {type(error).__name__}"
        return lane
    if lane.error <= problem.tolerance:
        lane.turn = partial(take_turn, sample)
    else:
        lane.failure = f"its outputs differ from gdfc's by {lane.error:.1e}, over {problem.tolerance:.0e}"
    return lane


def race(cases: list[Case], engines: list[str], rounds: int, seconds: float) -> list[Lane]:
    """Every lane gets `seconds` in each round, so a change in clock speed or load falls on all alike."""
    lanes = []
    for case in cases:
        problem = Problem(case)
        torch.set_num_threads(problem.threads)
        if problem.device.type == "cuda":
            torch.cuda.set_device(problem.device)
        lanes += [Lane(case, "gdfc", case.turn), *(enter(problem, engine) for engine in engines)]

    for _ in range(rounds):
        for lane in lanes:
            if lane.turn:
                time.sleep(SECONDS_BETWEEN_TURNS)
                # Caches, threads and clocks are cold after another engine's turn.
                lane.turn(seconds / 5)
                samples = lane.turn(seconds)
                lane.samples += [] if lane.case.facts["times_withheld"] else samples
    return lanes
