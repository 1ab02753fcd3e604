"""From a photo to boxes with OpenCV and PyTorch: what `gdfc predict` must agree with."""

import json
from pathlib import Path
from typing import TypedDict

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

import models

SHIPPED = Path(__file__).parent.parent / "weights" / "gdfc-yolo-n.safetensors"
CONFIDENCE, IOU, MAX_DETECTIONS = 0.25, 0.7, 300

Picture = NDArray[np.uint8]  # rows x columns x RGB
Size = tuple[int, int]  # height, width
Detection = TypedDict("Detection", {"class": int, "score": float, "box": list[float]})


def load(weights: Path) -> tuple[models.Network, Size]:
    with safe_open(weights, "pt") as file:
        metadata = file.metadata()
    net = models.build(metadata["model"], len(json.loads(metadata["names"])))
    net.load_state_dict(load_file(weights))
    sides = metadata["imgsz"].split("x")
    return net.eval(), (int(sides[0]), int(sides[-1]))


def placement(picture: Picture, size: Size) -> tuple[int, int, int, int]:
    """The left, top, width and height of the picture within the network's input."""
    scale = min(size[0] / picture.shape[0], size[1] / picture.shape[1])
    height, width = (max(round(side * scale), 1) for side in picture.shape[:2])
    return (size[1] - width) // 2, (size[0] - height) // 2, width, height


def letterbox(picture: Picture, size: Size) -> Picture:
    left, top, width, height = placement(picture, size)
    boxed = np.full((*size, 3), 114, np.uint8)
    boxed[top : top + height, left : left + width] = cv2.resize(
        picture, (width, height), interpolation=cv2.INTER_LINEAR
    )
    return boxed


def network_input(pictures: list[Picture], size: Size) -> Tensor:
    return torch.from_numpy(np.stack([letterbox(p, size) for p in pictures])).permute(0, 3, 1, 2).contiguous() / 255


def overlaps(box: Tensor, others: Tensor) -> Tensor:
    """The IoU of one box with each of the others."""
    shared = (torch.minimum(box[2:], others[:, 2:]) - torch.maximum(box[:2], others[:, :2])).clamp(min=0).prod(1)
    return shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared)


def suppress(boxes: Tensor, scores: Tensor, confidence: float = CONFIDENCE, iou: float = IOU) -> list[int]:
    """The anchors of one image that greedy NMS within each class keeps, best first."""
    best, classes = scores.max(1)
    kept: list[int] = []
    for anchor in best.argsort(descending=True, stable=True)[: int((best > confidence).sum())].tolist():
        if not ((overlaps(boxes[anchor], boxes[kept]) > iou) & (classes[kept] == classes[anchor])).any():
            kept.append(anchor)
    return kept[:MAX_DETECTIONS]


def to_picture(boxes: Tensor, picture: Picture, size: Size) -> Tensor:
    left, top, width, height = placement(picture, size)
    sides = torch.tensor([picture.shape[1], picture.shape[0]] * 2)
    return ((boxes - torch.tensor([left, top] * 2)) / torch.tensor([width, height] * 2)).clamp(0, 1) * sides


def detections(boxes: Tensor, scores: Tensor, anchors: list[int]) -> list[Detection]:
    return [
        {"class": int(scores[a].argmax()), "score": float(scores[a].max()), "box": boxes[a].tolist()} for a in anchors
    ]
