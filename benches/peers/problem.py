"""A case as the peers get it: the reference's module with gdfc's weights and input, and what it must compute."""

import copy
import logging
import sys
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from ours import Case, read_tensors
from torch import Tensor, nn

sys.path.append(str(Path(__file__).resolve().parents[2] / "reference"))
import models

# Both sides round on their own. In FP16, PyTorch also rounds what gdfc keeps in FP32, such as DySample's coordinates.
FP32_TOLERANCE, FP16_TOLERANCE = 1e-3, 3e-2


class Decoded(nn.Module):
    """A network up to every anchor's box and scores, as gdfc's network time is."""

    def __init__(self, network: nn.Module):
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.decode(self.network(images))


class Alone(nn.Module):
    def __init__(self, op: nn.Module):
        super().__init__()
        self.op = op

    def forward(self, x: Tensor) -> tuple[Tensor]:
        return (self.op(x),)


class Shift(nn.Module):
    """What is left of a batch norm whose scale has gone into the weights before it."""

    def __init__(self, shift: Tensor):
        super().__init__()
        self.register_buffer("shift", shift[:, None, None])

    def forward(self, x: Tensor) -> Tensor:
        return x + self.shift


def fold_batch_norms(root: nn.Module) -> None:
    for module in list(root.modules()):
        if isinstance(module, models.Conv):
            module.conv, module.bn = nn.utils.fuse_conv_bn_eval(module.conv, module.bn), nn.Identity()
        elif isinstance(module, models.DynamicConv):
            norm = module.bn
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            module.experts *= scale[:, None, None, None]
            module.bn = Shift(norm.bias - scale * norm.running_mean)


def make_channels_last(root: nn.Module) -> None:
    """`Module.to` would trip over the experts, which have five sides."""
    for layer in root.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)


def build(facts: dict[str, Any], weights: dict[str, Tensor], outputs: Sequence[Tensor]) -> nn.Module:
    module: nn.Module
    if ":" in facts["model"]:
        sys.exit(f"error: the peers run models without switches, not {facts['model']}")
    if "op" in facts:
        channels = facts["input"][2]
        if facts["op"] == "dynamic_conv":
            experts, filters, _, size, _ = weights["op.experts"].shape
            module = Alone(models.DynamicConv(channels, filters, size, experts))
        else:
            ops = {"scsa": models.Scsa, "dysample": models.DySample, "wavelet": models.WaveletConv}
            module = Alone(ops[facts["op"]](channels))
        module.load_state_dict(weights)
    else:
        module = Decoded(models.build(facts["model"], classes=outputs[1].shape[2]))
        module.network.load_state_dict(weights)
    fold_batch_norms(module.eval().requires_grad_(False))
    return module


class Problem:
    def __init__(self, case: Case):
        tensors, facts = read_tensors(case.facts["tensors"]), case.facts
        self.case = case
        self.threads = facts["threads"] or torch.get_num_threads()
        self.tolerance = FP32_TOLERANCE if facts["device"] == "cpu" else FP16_TOLERANCE
        # Against the simulator this is a rehearsal, in which the CPU stands in for the card.
        self.device = torch.device("cpu" if facts["times_withheld"] else facts["device"])
        dtype = torch.float32 if self.device.type == "cpu" else torch.float16
        # Only the first images come, and the batch takes turns among them.
        images = tensors.pop("input").permute(0, 3, 1, 2)
        self.input = images[torch.arange(facts["batch"]) % len(images)].to(self.device, dtype).contiguous()
        self.photo, self.detections = (tensors.pop(name, torch.empty(0)) for name in ("photo", "detections"))
        if case.is_op:
            self.expected = [tensors.pop("output").permute(0, 3, 1, 2)]
        else:
            self.expected = [tensors.pop("boxes"), tensors.pop("scores")]
        self.module = build(facts, tensors, self.expected).to(self.device, dtype)

    def channels_last(self) -> tuple[nn.Module, Tensor]:
        """A copy of the module, and its input."""
        module = copy.deepcopy(self.module)
        make_channels_last(module)
        return module, self.input.contiguous(memory_format=torch.channels_last)

    @cached_property
    def onnx(self) -> bytes:
        """With fixed shapes, and constants folded."""
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(self.module, (self.input,), input_names=["input"], opset_version=18, verbose=False)
        return bytes(program.model_proto.SerializeToString())

    def error(self, outputs: Sequence[Any]) -> float:
        """The largest relative error, by L2 norm. Boxes count by their sides too, since their places swamp an error."""
        pairs = [
            (torch.as_tensor(own)[: len(ours)].cpu(), ours) for own, ours in zip(outputs, self.expected, strict=True)
        ]
        if not self.case.is_op:
            own, ours = (boxes[..., 2:] - boxes[..., :2] for boxes in pairs[0])
            pairs.append((own, ours))
        errors = [(own.double() - ours).norm() / ours.double().norm() for own, ours in pairs]
        return float(torch.stack(errors).max())
