"""The twins of src/weights/seeded.rs and src/verify/compare.rs: weights from a formula, and sketches of results."""

import math

import numpy as np
import torch
from torch import Tensor, nn

SKETCH_LENGTH = 64


def fnv1a(data: bytes) -> int:
    digest = 0x811C9DC5
    for byte in data:
        digest = (digest ^ byte) * 0x01000193 % 2**32
    return digest


def noise(name: str, *shape: int) -> Tensor:
    """Numbers spread evenly over -1..1, fixed by the name."""
    x = np.uint32(fnv1a(name.encode())) + np.arange(math.prod(shape), dtype=np.uint32) * np.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return torch.from_numpy(((x ^ (x >> 16)) >> 8).astype(np.float32) / 2**23 - 1).view(shape)


def value_range(name: str, shape: torch.Size) -> tuple[float, float]:
    """The middle of a tensor's values, and how far they stray from it."""

    def kernel(gain: float, inputs: torch.Size) -> tuple[float, float]:
        return 0.0, gain * math.sqrt(3 / math.prod(inputs))

    inputs = shape[1:]
    match name.split("."):
        case [*_, "bn", "bias"]:
            return 1.5, 0.25
        case [*_, "bn", "weight"]:
            return 1.05, 0.25
        case ["model", "0", "conv", "weight"]:
            return kernel(6.0, inputs)
        case ["model", layer, "m", _, "cv2", "conv", "weight"] if len(layer) > 1 and shape[0] == shape[1]:
            return kernel(1.25, inputs)
        case [*_, "attn", "conv", "weight"]:
            return 1.5 / shape[2], 1.5 / shape[2]
        case [*_, "m", _, "cv2", "conv", "weight"] if shape[3] == 3:
            return kernel(0.5, inputs)
        case [*_, "proj", "conv", "weight"] | [*_, "ffn", "1", "conv", "weight"]:
            return kernel(0.5, inputs)
        case [*_, "routing", "weight"]:
            return kernel(4.0, inputs)
        case [*_, "experts"]:
            return kernel(4.0, inputs[1:])
        case [*_, "offset", "bias"]:
            return 0.0, 10.0
        case [*_, "offset", "weight"] | [*_, "qkv", "conv", "weight"]:
            return kernel(1.5, inputs)
        case [*_, "band_scale"]:
            return 0.5, 0.25
        case [*_, "cv3", _, "2", "bias"]:
            return -6.0, 0.5
        case [*_, "bias" | "running_mean"]:
            return 0.0, 0.25
        case _:
            return kernel(1.0, inputs) if inputs else (1.0, 0.25)


def seed_weights(module: nn.Module) -> None:
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            centre, spread = value_range(name, tensor.shape)
            tensor.copy_(centre + spread * noise(name, *tensor.shape))
            if tensor.dim() >= 4 and tensor.shape[-3] > 1:
                tensor -= tensor.double().mean((-3, -2, -1), keepdim=True).float()


def sketch(tensor: Tensor, length: int = SKETCH_LENGTH) -> Tensor:
    """Each value goes, with a seeded sign, into a seeded one of a few sums. Maps are read pixel by pixel."""
    values = (tensor.permute(0, 2, 3, 1) if tensor.dim() == 4 else tensor).flatten().double()
    slots = ((noise("sketch", len(values)) + 1) * length).long()
    return values.new_zeros(length).index_add(0, slots // 2, values * (1 - slots % 2 * 2)).float()
