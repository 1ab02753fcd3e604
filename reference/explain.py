"""Writes tests/expected/heat.json: HiResCAM by autograd, which `gdfc explain` must agree with.

python reference/explain.py
"""

from typing import Any

import cv2
import numpy as np
import torch
from expected import save_list
from pipeline import CONFIDENCE, SHIPPED, load, network_input, placement
from torch import Tensor

import models

PHOTO = SHIPPED.parent.parent / "samples" / "drawn-leaf.jpg"
SIZE = (160, 224)


def heat_map(layers: list[str], chosen: int | None) -> dict[str, Any]:
    """With no layers, those that the head reads. With no class, the one with the best score."""
    net, picture = load(SHIPPED)[0], np.asarray(cv2.imread(str(PHOTO), cv2.IMREAD_COLOR_RGB), np.uint8)
    maps: list[Tensor] = []
    for layer in layers:
        net.get_submodule(layer).register_forward_hook(lambda _module, _inputs, y: maps.append(y))
    if not layers:
        net.model[-1].register_forward_pre_hook(lambda _module, inputs: maps.extend(inputs[0]))

    logits = torch.cat([level[0, 4 * models.BINS :].flatten(1) for level in net(network_input([picture], SIZE))], 1)
    kind = int(logits.amax(1).argmax()) if chosen is None else chosen
    counted = (logits[kind].sigmoid() > CONFIDENCE) | (logits[kind] == logits[kind].max())
    gradients = torch.autograd.grad(logits[kind][counted].sum(), maps)
    heats = [(values * slopes).sum(1, keepdim=True).detach() for values, slopes in zip(maps, gradients, strict=True)]

    left, top, width, height = placement(picture, SIZE)
    total = torch.cat([torch.nn.functional.interpolate(heat, SIZE, mode="bilinear") for heat in heats]).sum((0, 1))
    row, column = divmod(int(total[top : top + height, left : left + width].argmax()), width)
    return {
        "arguments": " ".join([*(f"--layer {name}" for name in layers), "" if chosen is None else f"--class {kind}"]),
        "class": kind,
        "anchors": int(counted.sum()),
        "peak": [(column + 0.5) / width * picture.shape[1], (row + 0.5) / height * picture.shape[0]],
        "layers": [[float(f"{value:.5g}") for value in heat.flatten().tolist()] for heat in heats],
    }


if __name__ == "__main__":
    torch.set_num_threads(1)  # so that sums, and the file, repeat
    save_list("heat", [heat_map([], None), heat_map(["model.4"], None), heat_map(["model.6.cv1", "model.10"], 1)])
