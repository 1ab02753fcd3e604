"""Writes tests/expected: PyTorch's and OpenCV's results, which the Rust tests compare with.

cargo run -- verify --list | python reference/expected.py
"""

import json
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import safetensors.torch
import torch
from cases import Case, Description
from leaf import draws, leaf
from pipeline import CONFIDENCE, SHIPPED, Size, detections, letterbox, load, network_input, suppress, to_picture
from seeded import fnv1a, seed_weights, sketch
from torch import Tensor, nn

import models

EXPECTED = Path(__file__).parent.parent / "tests" / "expected"
LARGE_MODELS = [f"{family}-{scale}" for scale in "mlx" for family in ("gdfc-yolo", "yolo11", "pyolo", "yolov8")]
TINY_MODELS = ["gdfc-yolo-x", "yolo11-x", "pyolo-m", "yolov8-x"]
SWITCHED_MODELS = {
    "backbone-only": "gdfc-yolo-n:df-neck=off,gdfc-depth=3",
    "neck-only": "gdfc-yolo-n:gdfc=off",
    "dysample-pl": "gdfc-yolo-n:dysample-style=pl",
    "dysample-dynamic": "gdfc-yolo-n:dysample-range=dynamic",
    "dysample-pl-dynamic": "gdfc-yolo-n:dysample-style=pl,dysample-range=dynamic",
    "ec2f-only": "pyolo-n:mhc2f=off,bifpn=off",
    "mhc2f-only": "pyolo-n:ec2f=off,bifpn=off",
    "bifpn-only": "pyolo-n:ec2f=off,mhc2f=off,bifpn=1",
}
# The modules whose outputs the engine's graphs label.
LABELLED = (
    models.Conv,
    models.Bottleneck,
    models.C3k,
    models.Stage,
    models.Sppf,
    models.PositionAttention,
    models.PsaBlock,
    models.C2psa,
    models.DynamicConv,
    models.GdcBlock,
    models.DySample,
    models.WaveletConv,
    models.Mhsa,
)


def trace(net: nn.Module, x: Tensor) -> dict[str, Tensor]:
    """Each labelled layer's output by its path, then the result: `output`, or decoded `boxes` and `scores`."""
    tensors: dict[str, Tensor] = {}
    for path, module in net.named_modules():
        if isinstance(module, LABELLED):
            module.register_forward_hook(lambda _module, _inputs, y, path=path: tensors.update({path: y}))
    result = net.eval()(x)
    if isinstance(result, Tensor):
        return tensors | {"output": result}
    boxes, scores = models.Network.decode(result)
    return tensors | {"boxes": boxes, "scores": scores}


def sketches(net: nn.Module, x: Tensor, prefix: str = "") -> dict[str, Tensor]:
    return {prefix + name: sketch(tensor) for name, tensor in trace(net, x).items()}


def ops(descriptions: list[Description]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for description in descriptions:
        case = Case(description)
        seed_weights(case)
        tensors |= sketches(case, case.input_values(), f"{description['family']}/{description['why']}/")
    return tensors


def fit_batch_norms(net: nn.Module, x: Tensor) -> Tensor:
    """Fits each batch norm to what reaches it, and returns all the statistics in the order of their names.

    They are rounded to FP16, in which they are stored. Each deviation is doubled: at full gain a random network is
    chaotic, and PyTorch with FP16 maps would itself come near the GPU's tolerance.
    """

    def fit(norm: nn.Module, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.get_buffer("running_mean").copy_(mean.half())
        norm.get_buffer("running_var").copy_((4 * variance).half())

    hooks = [module.register_forward_pre_hook(fit) for module in net.modules() if isinstance(module, nn.BatchNorm2d)]
    net.eval()(x)
    for hook in hooks:
        hook.remove()
    return torch.cat([tensor for name, tensor in sorted(net.named_buffers()) if ".running_" in name]).half()


def build(name: str, classes: int) -> models.Network:
    base, _, rest = name.partition(":")
    if not rest:
        return models.build(base, classes)
    switches = dict(switch.split("=") for switch in rest.split(","))
    if base.startswith("pyolo"):
        ec2f, mhc2f = (switches.get(switch) != "off" for switch in ("ec2f", "mhc2f"))
        return models.yolov8(base[-1], classes, ec2f, mhc2f, int(switches.get("bifpn", "2").replace("off", "0")))
    gdfc, df_neck = (switches.get(switch) != "off" for switch in ("gdfc", "df-neck"))
    style, scoped = switches.get("dysample-style", "lp"), switches.get("dysample-range") == "dynamic"
    return models.yolo11(base[-1], classes, gdfc, df_neck, int(switches.get("gdfc-depth", 0)), style, scoped)


def seeded_model(key: str, name: str, classes: int, batch: int, size: Size, fitted: bool = True) -> dict[str, Any]:
    net, x = build(name, classes), network_input([leaf(index) for index in range(batch)], size)
    seed_weights(net)
    statistics = {"statistics": fit_batch_norms(net, x)} if fitted else {}
    save(f"models/{key}", statistics | sketches(net, x))
    parameters = sum(parameter.numel() for parameter in net.parameters())
    return {"key": key, "model": name, "classes": classes, "batch": batch, "size": size, "parameters": parameters}


def seeded_models() -> list[dict[str, Any]]:
    return [
        seeded_model("gdfc-yolo-n", "gdfc-yolo-n", 9, 3, (160, 224)),
        seeded_model("yolo11-n", "yolo11-n", 70, 2, (224, 160)),
        seeded_model("gdfc-yolo-s", "gdfc-yolo-s", 7, 2, (192, 160)),
        seeded_model("yolo11-s", "yolo11-s", 1, 2, (160, 192)),
        seeded_model("pyolo-n", "pyolo-n", 9, 2, (160, 224)),
        seeded_model("yolov8-n", "yolov8-n", 9, 3, (224, 160)),
        seeded_model("pyolo-s", "pyolo-s", 70, 2, (128, 160)),
        seeded_model("yolov8-s", "yolov8-s", 80, 2, (160, 128)),
        *(seeded_model(key, name, 7, 2, (128, 96)) for key, name in SWITCHED_MODELS.items()),
        *(seeded_model(name, name, 7, 2, (96, 128)) for name in LARGE_MODELS),
        # Fitted, this one moves by 1.3e-2 when PyTorch itself rounds its weights to FP16, so a GPU gets it unfitted.
        seeded_model("backbone-only-unfitted", SWITCHED_MODELS["backbone-only"], 7, 2, (128, 96), fitted=False),
        # Small enough for the simulator, and so too small to fit: the last maps have six pixels.
        *(seeded_model(f"tiny-{name}", name, 80, 1, (64, 96), fitted=False) for name in TINY_MODELS),
    ]


def is_clear(boxes: Tensor, scores: Tensor) -> bool:
    """Whether NMS keeps something, and the same whatever FP16 may do to the boxes and scores."""
    kept, generator = set(suppress(boxes, scores)), torch.Generator().manual_seed(0)

    def shaken(x: Tensor, reach: float) -> Tensor:
        return x + reach * (2 * torch.rand(x.shape, generator=generator) - 1)

    return bool(kept) and all(set(suppress(shaken(boxes, 0.5), shaken(scores, 0.01))) == kept for _ in range(30))


def shipped_model() -> list[dict[str, Any]]:
    """Saves the layers' sketches, and returns the boxes before and after NMS of the first two leaves that are clear."""
    net, size = load(SHIPPED)
    save("shipped", sketches(net, network_input([leaf(0), leaf(1)], size)))
    results = []
    for index in range(200):
        picture = leaf(index)
        (boxes,), (scores,) = net.decode(net(network_input([picture], size)))
        if is_clear(boxes, scores):
            anchors = (scores.amax(1) > CONFIDENCE).nonzero().flatten().tolist()
            before = detections(boxes, scores, anchors)
            after = detections(to_picture(boxes, picture, size), scores, suppress(boxes, scores))
            results.append({"leaf": index, "anchors": anchors, "before": before, "after": after})
        if len(results) == 2:
            return results
    raise SystemExit("the shipped model finds no clear boxes in the drawn leaves")


def letterboxed(why: str, width: int, height: int, size: Size, kind: str = "colour") -> dict[str, Any]:
    if kind == "nv12":
        # OpenCV takes even sides only, so an odd frame is cut from the next larger one.
        planes = draws("frame", (height + 1) // 2 * 3, width + width % 2).astype(np.uint8)
        picture = np.asarray(cv2.cvtColor(planes, cv2.COLOR_YUV2RGB_NV12)[:height, :width], np.uint8)
    else:
        channels = 1 if kind == "grey" else 3
        picture = draws("frame", height, width, channels).astype(np.uint8).repeat(3 // channels, 2)
    digest = fnv1a(letterbox(picture, size).tobytes())
    return {"why": why, "width": width, "height": height, "kind": kind, "size": size, "digest": digest}


def letterboxes() -> list[dict[str, Any]]:
    return [
        letterboxed("a camera's photo", 4000, 3000, (640, 640)),
        letterboxed("no scaling", 96, 64, (64, 96)),
        letterboxed("exact halving", 192, 128, (64, 96)),
        letterboxed("an exact third", 288, 150, (64, 96)),
        letterboxed("odd padding above and below", 211, 99, (64, 96)),
        letterboxed("odd padding left and right", 100, 173, (64, 96)),
        letterboxed("a side that rounds to even", 192, 101, (64, 96)),
        letterboxed("exact doubling", 48, 20, (64, 96)),
        letterboxed("upscaling", 37, 29, (96, 64)),
        letterboxed("one pixel", 1, 1, (32, 32)),
        letterboxed("one row", 300, 1, (64, 96)),
        letterboxed("one column", 1, 21, (64, 96)),
        letterboxed("grey, shrunk", 211, 173, (64, 96), "grey"),
        letterboxed("grey, enlarged", 13, 30, (64, 96), "grey"),
        letterboxed("NV12, not scaled", 96, 64, (64, 96), "nv12"),
        letterboxed("NV12, shrunk", 212, 174, (64, 96), "nv12"),
        letterboxed("NV12, an exact third", 288, 150, (64, 96), "nv12"),
        letterboxed("NV12 with odd sides, enlarged", 37, 29, (96, 64), "nv12"),
        letterboxed("one pixel of NV12", 1, 1, (32, 32), "nv12"),
    ]


def save(name: str, tensors: dict[str, Tensor]) -> None:
    (EXPECTED / f"{name}.safetensors").write_bytes(safetensors.torch.save(tensors))


def save_list(name: str, entries: list[dict[str, Any]]) -> None:
    (EXPECTED / f"{name}.json").write_text("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n")


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # so that sums, and the files, repeat
    save("ops", ops(json.load(sys.stdin)))
    save_list("models", seeded_models())
    save_list("shipped", shipped_model())
    save_list("letterbox", letterboxes())


if __name__ == "__main__":
    main()
