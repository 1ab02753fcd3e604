"""The PyTorch twins of the op cases in src/verify, built from their serialised form."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from seeded import noise
from torch import Tensor, nn

import models
from models import Conv

Description = dict[str, Any]
SKIPPED_CHANNELS = 8


class Wired(nn.ModuleList):
    """Modules named 0, 1 and so on, and a function of the input and them."""

    def __init__(self, wiring: Callable[..., Any], *parts: nn.Module):
        super().__init__(parts)
        self.wiring = wiring

    def forward(self, x: Tensor) -> Any:
        return self.wiring(x, *self)


class Attention(nn.Module):
    def __init__(self, c: int, key: int, value: int, position: bool):
        super().__init__()
        self.spans = [key, key, value]
        width = c // sum(self.spans) * value
        self.pe = Conv(width, width, 3, groups=width, act=False) if position else None

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = x.flatten(2).unflatten(1, (-1, sum(self.spans))).split(self.spans, 2)
        attended, values = (t.flatten(1, 2).unflatten(2, x.shape[2:]) for t in (models.attend(q, k, v), v))
        return attended if self.pe is None else attended + self.pe(values)


def max_pools(x: Tensor, count: int) -> Tensor:
    pools = [x]
    for _ in range(count):
        pools.append(F.max_pool2d(pools[-1], 5, 1, 2))
    return torch.cat(pools[1:], 1)


def haar(x: Tensor) -> Tensor:
    """Each band has all channels, where `WaveletConv` has each channel's bands together."""
    _, c, h, w = x.shape
    bands = F.conv2d(F.pad(x, (0, w % 2, 0, h % 2)), models.WaveletConv(c).haar.to(x), stride=2, groups=c)
    return F.channel_shuffle(bands, c)


def inverse_haar(bands: Tensor) -> Tensor:
    c = bands.shape[1] // 4
    return F.conv_transpose2d(F.channel_shuffle(bands, 4), models.WaveletConv(c).haar.to(bands), stride=2, groups=c)


def head(x: Tensor, shrink: nn.Module, shrink_again: nn.Module, branches: nn.Module) -> Any:
    medium = shrink(x)
    return branches([x, medium, shrink_again(medium)])


def weighted_sum(c: int, maps: int, lifted: bool, filters: int | None) -> nn.Module:
    def wiring(x: Tensor, shrink: nn.Module, total: nn.Module, after: nn.Module) -> Any:
        return after(total([F.interpolate(shrink(x), scale_factor=2), x] if lifted else x.chunk(maps, 1)))

    after = nn.Identity() if filters is None else Conv(c if lifted else c // maps, filters)
    return Wired(wiring, Conv(c, c, 3, 2) if lifted else nn.Identity(), models.WeightedSum(maps), after)


def bottleneck(c: int) -> nn.Module:
    return models.Bottleneck(c, c // 2)


def subject(description: Description, c: int) -> nn.Module:
    """What src/verify/subject.rs builds for an input of `c` channels."""
    match description:
        case {"kind": "Conv", "filters": filters, "size": size, "stride": stride, "silu": silu}:
            return Conv(c, filters, size, stride, act=silu)
        case {"kind": "Linear", "filters": filters}:
            return nn.Conv2d(c, filters, 1)
        case {"kind": "Siblings", "filters": filters, "size": size, "stride": stride}:
            return Wired(lambda x, a, b: torch.cat([b(x), a(x)], 1), *(Conv(c, f, size, stride) for f in filters))
        case {"kind": "Split", "filters": filters, "cut": cut}:
            return Wired(lambda x, conv: conv(x).roll(-cut, 1), Conv(c, filters))
        case {"kind": "Upsampled", "coarse": coarse, "filters": filters}:
            return Wired(
                lambda x, shrink, conv: conv(torch.cat([F.interpolate(shrink(x), scale_factor=2), x], 1)),
                Conv(c, coarse, 3, 2),
                Conv(coarse + c, filters),
            )
        case {"kind": "Depthwise", "size": size, "bare": bare}:
            return (
                nn.Conv2d(c, c, size, padding=size // 2, groups=c, bias=False) if bare else Conv(c, c, size, groups=c)
            )
        case {"kind": "Add"}:
            return Wired(lambda x: torch.add(*x.chunk(2, 1)))
        case {"kind": "Silu"}:
            return nn.SiLU()
        case {"kind": "BatchNorm"}:
            return models.batch_norm(c)
        case {"kind": "Copy"}:
            return Wired(lambda x: x.roll(c // 2, 1))
        case {"kind": "Scsa"}:
            return models.Scsa(c)
        case {"kind": "DynamicConv", "filters": filters, "size": size, "experts": experts, "gated": gated}:
            gates = models.Scsa(c) if gated else nn.Identity()
            return nn.Sequential(gates, models.DynamicConv(c, filters, size, experts))
        case {"kind": "DySample", "shuffle_first": shuffle_first, "dynamic_range": scoped}:
            return models.DySample(c, "pl" if shuffle_first else "lp", scoped)
        case {"kind": "Eca"}:
            return models.Eca(c)
        case {"kind": "WeightedSum", "maps": maps, "lifted": lifted, "filters": filters}:
            return weighted_sum(c, maps, lifted, filters)
        case {"kind": "Ec2f", "filters": filters, "depth": depth}:
            return models.Stage(c, filters, depth, lambda n: models.Bottleneck(n, n, False, attn=models.Eca(n)))
        case {"kind": "AttendedBottleneck"}:
            return models.Bottleneck(c, c, attn=models.Mhsa(c))
        case {"kind": "Wavelet"}:
            return models.WaveletConv(c)
        case {"kind": "Haar"}:
            return Wired(haar)
        case {"kind": "InverseHaar"}:
            return Wired(inverse_haar)
        case {"kind": "MaxPools", "count": count}:
            return Wired(lambda x: max_pools(x, count))
        case {"kind": "Attention", "key": key, "value": value, "position": position}:
            return Attention(c, key, value, position)
        case {"kind": "Decode", "box_inputs": cut, "classes": classes}:
            return Wired(
                lambda x, boxes, scores: [torch.cat([boxes(x[:, :cut]), scores(x[:, cut:])], 1)],
                nn.Conv2d(cut, 4 * models.BINS, 1),
                nn.Conv2d(c - cut, classes, 1),
            )
        case {"kind": "Bottleneck"}:
            return bottleneck(c)
        case {"kind": "WaveBottleneck"}:
            return models.Bottleneck(c, c, mid=models.WaveletConv(c))
        case {"kind": "Gdc"}:
            return models.GdcBlock(c)
        case {"kind": "C3k"}:
            return models.C3k(c, bottleneck)
        case {"kind": "Stage", "filters": filters, "depth": depth, "gdc": gdc}:
            return models.Stage(c, filters, depth, models.GdcBlock if gdc else bottleneck)
        case {"kind": "Sppf"}:
            return models.Sppf(c)
        case {"kind": "C2psa", "depth": depth}:
            return models.C2psa(c, depth)
        case {"kind": "Head", "classes": classes}:
            return Wired(head, Conv(c, c, 3, 2), Conv(c, 2 * c, 3, 2), models.Head([c, c, 2 * c], classes, light=True))
    raise ValueError(f"no PyTorch twin for {description}")


class Case(nn.Module):
    """The twin of src/verify/case.rs."""

    def __init__(self, description: Description):
        super().__init__()
        self.description = description
        copies = 2 if description["views"] else 1
        self.ops = nn.ModuleList(subject(description["subject"], description["input"][3]) for _ in range(copies))

    def forward(self, x: Tensor) -> Any:
        inputs = x[:, SKIPPED_CHANNELS:].chunk(2, 1) if self.description["views"] else [x]
        outputs = [x + op(x) if self.description["residual"] else op(x) for op, x in zip(self.ops, inputs, strict=True)]
        return torch.cat(outputs[::-1], 1) if self.description["views"] else outputs[0]

    def input_values(self) -> Tensor:
        n, h, w, c = self.description["input"]
        c = SKIPPED_CHANNELS + 2 * c if self.description["views"] else c
        level = noise("levels", n, 1, 1, c).expand(n, h, w, c)
        textured = level + noise("grain", n, h, w, c) + 0.5 * (noise("rows", n, h, 1, c) + noise("columns", n, 1, w, c))
        patterns = {"Textured": textured, "Flat": level, "Negative": textured - 4, "Loud": textured * 8}
        return patterns[self.description["pattern"]].half().float().permute(0, 3, 1, 2).contiguous()
