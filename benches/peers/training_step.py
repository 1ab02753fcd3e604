"""PyTorch's training step, in the forms that may be its fastest: forward, loss, backward, clipping, AdamW, average."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from ours import read_tensors
from problem import make_channels_last
from race import WARM_UP_RUNS, by_host_clock, take_turn
from torch import Tensor

sys.path.append(str(Path(__file__).resolve().parents[2] / "reference"))
import loss

import models

# As in gdfc's own timing, the weights hardly move, so a late step is as much work as the first.
RATE = 1e-12
DECAY, CLIP, AVERAGE_DECAY = 0.0005, 10.0, 0.9999


@dataclass(frozen=True)
class Form:
    mixed: bool
    channels_last: bool
    compiled: bool
    # Where it runs unasked. On a CPU, compiling takes minutes.
    default_on: tuple[str, ...]

    def suits(self, device: str) -> bool:
        """Without BF16 instructions, mixed precision is many times slower than FP32."""
        if device != "cpu" or not self.mixed:
            return True
        return any(has and "bf16" in name for name, has in torch.cpu.get_capabilities().items())


FORMS = {
    "pytorch": Form(False, False, False, ("cpu",)),
    "pytorch-channels-last": Form(False, True, False, ("cpu",)),
    "pytorch-amp": Form(True, False, False, ("cpu",)),
    "pytorch-amp-channels-last": Form(True, True, False, ("cpu", "cuda")),
    "pytorch-amp-compile": Form(True, True, True, ("cuda",)),
}


def prepare(
    model: str, classes: int, tensors: dict[str, Tensor], form: Form, device: torch.device, half: torch.dtype
) -> Callable[[], Tensor]:
    """A function that takes one step and returns the loss's terms. The batch is ready-made, on the device."""
    layout = torch.channels_last if form.channels_last else torch.contiguous_format
    images = tensors.pop("input").permute(0, 3, 1, 2).to(device).contiguous(memory_format=layout)
    rows = tensors.pop("truths").to(device)
    truths = [rows[rows[:, 0] == image, 1:] for image in range(len(images))]
    network = models.build(model, classes)
    network.load_state_dict(tensors)
    tensors.clear()
    network.to(device).train()
    if form.channels_last:
        make_channels_last(network)
    torch.backends.cudnn.benchmark = True
    forward = torch.compile(network, dynamic=False) if form.compiled else network

    learned = list(network.parameters())
    groups = [
        {"params": [own for own in learned if own.dim() > 1], "weight_decay": DECAY},
        {"params": [own for own in learned if own.dim() <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=RATE, fused=True)
    # A scale that overflowed would spare the update.
    scaler = torch.amp.GradScaler(device.type, init_scale=1.0, enabled=form.mixed and half == torch.float16)
    state = [own for own in network.state_dict().values() if own.is_floating_point()]
    average = [own.clone() for own in state]
    box_loss = loss.BOX_LOSSES["piou2" if model.startswith("gdfc-yolo") else "ciou"]

    def step() -> Tensor:
        with torch.autocast(device.type, half, enabled=form.mixed):
            levels = forward(images)
        terms = loss.detection_loss(levels, truths, box_loss)
        scaler.scale(terms.sum() * len(images)).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(learned, CLIP, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        torch._foreach_lerp_(average, state, 1 - AVERAGE_DECAY)
        # This waits for the card, as gdfc's step does.
        return terms.detach().cpu()

    return step


def peak_host_bytes() -> int | None:
    """Resident memory, on Linux."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) << 10 if found else None


def serve(pipe: Connection, facts: dict[str, Any], name: str) -> None:
    """Sends its first loss's relative error and its arithmetic, and then answers each turn with times and memory."""
    form, idle = FORMS[name], peak_host_bytes()
    # Against the simulator this is a rehearsal, in which the CPU stands in for the card.
    device = torch.device("cpu" if facts["times_withheld"] else facts["device"])
    on_card = device.type == "cuda"
    if on_card:
        torch.cuda.set_device(device)
    torch.set_num_threads(facts["threads"] or torch.get_num_threads())
    torch.set_grad_enabled(True)
    tensors = read_tensors(facts["tensors"])
    expected = tensors.pop("loss")
    step = prepare(
        facts["model"], facts["classes"], tensors, form, device, torch.float16 if on_card else torch.bfloat16
    )
    error = float(((step() - expected).abs() / expected.abs().clamp(min=1e-3)).max())
    for _ in range(WARM_UP_RUNS if on_card else 0):
        step()
    pipe.send((error, "FP32" if not form.mixed else "FP16 autocast" if on_card else "BF16 autocast"))
    while True:
        samples = take_turn(partial(by_host_clock, step), pipe.recv())
        card = torch.cuda.max_memory_allocated() if on_card else None
        pipe.send((samples, {"peak_host_bytes": peak_host_bytes(), "peak_card_bytes": card, "idle_host_bytes": idle}))
