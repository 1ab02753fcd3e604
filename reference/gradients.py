"""Writes tests/expected/gradients.safetensors: autograd's and torch.optim's results, for src/verify/training.

cargo run -- verify --list-training | python reference/gradients.py
"""

import copy
import json
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from cases import Case, Description
from expected import build, save
from leaf import leaf
from loss import BOX_LOSSES, GAINS, detection_loss
from seeded import noise, seed_weights, sketch
from torch import Tensor, nn

import models

Tensors = dict[str, Tensor]
# Runs a network, which it may change, on inputs of this type.
Run = Callable[[nn.Module, torch.dtype], Tensors]

SKETCH_LENGTH = 16
CORNER = (70, 40)
BOXES = [4 * models.BINS]  # where a level's class logits start
# One run's error is a throw of the dice, as a rounding can move a maximum, a sample or an anchor's claim.
STEP_RUNS, BLOCK_RUNS = 16, 8
MIXED = (torch.float16, torch.bfloat16)


class SmallDetector(nn.Module):
    def __init__(self, classes: int):
        super().__init__()
        widths = [3, 8, 16, 16, 24, 32]
        ends = {"cv2": 4 * models.BINS, "cv3": classes}
        head = {
            name: nn.ModuleList(nn.ModuleDict({"2": nn.Conv2d(c, outputs, 1)}) for c in widths[3:])
            for name, outputs in ends.items()
        }
        convs = [models.Conv(cin, cout, 3, 2) for cin, cout in pairwise(widths)]
        self.model = nn.ModuleList([*convs, nn.ModuleDict(head)])

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = [x := conv(x) for conv in self.model[:5]][2:]
        return [torch.cat([ends[i]["2"](x) for ends in self.model[5].values()], 1) for i, x in enumerate(maps)]


def digest(tensor: Tensor) -> Tensor:
    values = tensor.detach().flatten()
    return (sketch(values, SKETCH_LENGTH) if len(values) > SKETCH_LENGTH else values).double()


def mixed_run(net: nn.Module, run: Run, dtype: torch.dtype, index: int) -> Tensors:
    """Norms' weights move by a small part of the type's last place, so that each run's roundings fall differently."""
    net = copy.deepcopy(net)
    for name, tensor in net.state_dict().items():
        if name.endswith("bn.weight"):
            tensor *= 1 + torch.finfo(dtype).eps / 64 * noise(f"{name} {index}", *tensor.shape)
    net.forward = torch.autocast("cpu", dtype)(net.forward)
    return run(net, torch.float)


def record(net: nn.Module, run: Run, runs: dict[torch.dtype, int]) -> Tensor:
    """For each tensor in the order of the names: its size, its worst error in FP16 and in BF16, and its digest."""
    exact = dict(sorted(run(copy.deepcopy(net).double(), torch.double).items()))
    norms = torch.stack([tensor.detach().double().norm() for tensor in exact.values()])
    is_zero = norms < 1e-11 * norms.max()
    sizes = norms.where(~is_zero, norms[~is_zero].median())
    digests = [digest(tensor) for tensor in exact.values()]
    worst = torch.zeros(len(exact), len(MIXED), dtype=torch.double)
    for column, dtype in enumerate(MIXED):
        for index in range(runs.get(dtype, 0)):
            rounded = mixed_run(net, run, dtype, index)
            gaps = [(digest(rounded[name]) - wanted).norm() for name, wanted in zip(exact, digests, strict=True)]
            worst[:, column] = worst[:, column].maximum(torch.stack(gaps) / sizes)
    assert worst.isfinite().all()
    return torch.cat([torch.cat(parts) for parts in zip(sizes[:, None], worst, digests, strict=True)]).float()


def gradients(net: nn.Module) -> Tensors:
    return {name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in net.named_parameters()}


def op(description: Description) -> Tensor:
    def run(net: nn.Module, dtype: torch.dtype) -> Tensors:
        x = case.input_values().to(dtype).requires_grad_()
        y = net(x)
        maps = [y] if isinstance(y, Tensor) else [part for level in y for part in level.tensor_split(BOXES, 1)]
        results = {f"result {index}": part.permute(0, 2, 3, 1) for index, part in enumerate(maps)}
        torch.autograd.backward(list(results.values()), [noise(k, *y.shape).half().to(y) for k, y in results.items()])
        return results | gradients(net) | {"input": x.grad.permute(0, 2, 3, 1)}

    case = Case(description).train(description["batch_statistics"])
    seed_weights(case)
    runs = {torch.float16: BLOCK_RUNS if description["family"] == "block" else 0}
    return record(case.half().float(), run, runs)


def detector(description: Description) -> nn.Module:
    name, classes = description["model"], description["classes"]
    net = build(name, classes) if name else SmallDetector(classes)
    seed_weights(net)
    for path, tensor in net.state_dict().items():
        match path.split("."):
            case [*_, "cv2", _, "2", "bias"]:
                tensor += description["bin_slope"] * torch.arange(models.BINS).repeat(4)
    for layer in description["frozen"]:
        net.get_submodule(layer).requires_grad_(False).eval()
    return net


def state(net: nn.Module) -> Tensors:
    return {name: tensor.clone() for name, tensor in net.state_dict().items() if tensor.is_floating_point()}


def step(description: Description) -> Tensor:
    (height, width), batch, scale = description["size"], description["batch"], description["loss_scale"]
    truths = [torch.tensor([[kind, *bounds] for kind, bounds in image]) for image in description["truths"]]
    crops = [leaf(index)[CORNER[1] :, CORNER[0] :][:height, :width] for index in range(len(truths))]
    images = torch.stack([torch.from_numpy(crop).permute(2, 0, 1) / 255 for crop in crops])
    box_loss: Any = BOX_LOSSES[description["box_loss"]]
    box_loss = partial(box_loss, focus=description["focus"]) if description["box_loss"] == "piou2" else box_loss
    gains = torch.tensor(description["gains"]) / torch.tensor(GAINS)

    def run(net: nn.Module, dtype: torch.dtype) -> Tensors:
        before, losses = state(net), []
        for first in range(0, len(truths), batch):
            levels = net(images[first : first + batch].to(dtype))
            losses.append(detection_loss(levels, truths[first : first + batch], box_loss) * gains)
            (losses[-1].sum() * batch * scale).backward()
        terms = dict(zip(["box loss", "class loss", "distribution loss"], torch.stack(losses).T, strict=True))
        moved = {name: tensor - before[name] for name, tensor in state(net).items()}
        return terms | moved | {name: gradient / scale for name, gradient in gradients(net).items()}

    runs = {torch.float16: STEP_RUNS, torch.bfloat16: STEP_RUNS if description["model"] else 0}
    return record(detector(description), run, runs)


def update(description: Description) -> Tensor:
    def run(net: nn.Module, _: torch.dtype) -> Tensors:
        learning = {name: p for name, p in net.named_parameters() if p.requires_grad}
        kinds = {name: 2 if name.endswith(".bias") else int(p.dim() == 1) for name, p in learning.items()}
        groups = [
            {"params": [p for name, p in learning.items() if kinds[name] == kind], "lr": rate, "weight_decay": decay}
            for kind, (rate, decay) in enumerate(zip(description["rates"], [description["decay"], 0, 0], strict=True))
        ]
        momentum, second = description["momentum"], description["second_beta"]
        if second is None:
            optimizer = torch.optim.SGD(groups, momentum=momentum, nesterov=True)
        else:
            optimizer = torch.optim.AdamW(groups, betas=(momentum, second))

        before, results = state(net), {}
        average = {name: 0.75 * tensor for name, tensor in before.items()}
        for count, size in enumerate(description["gradient_sizes"], 1):
            for name, p in learning.items():
                p.grad = size * noise(f"{name} {count}", *p.shape).to(p)
            results[f"gradient norm {count}"] = nn.utils.clip_grad_norm_(learning.values(), description["clip"])
            optimizer.step()
            for name, tensor in state(net).items():
                average[name].lerp_(tensor, 1 - description["average_decay"])
        for name, tensor in state(net).items():
            results |= {name: tensor - before[name], f"{name} averaged": average[name] - 0.75 * before[name]}
        return results

    return record(detector(description["detector"]), run, {})


def main() -> None:
    torch.set_num_threads(1)  # so that sums, and the file, repeat
    makers = {"op": op, "step": step, "update": update}
    checks = json.load(sys.stdin)
    save("gradients", {c["name"]: make(c[kind]) for c in checks for kind, make in makers.items() if kind in c})


if __name__ == "__main__":
    main()
