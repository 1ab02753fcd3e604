"""A peer from frame to boxes, as its users write it: OpenCV's letterbox and NMS around the network."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from engines import Run
from pipeline import placement
from problem import Problem

# docs/verify.md's, for detections: a pixel or this share of the box's side, and this much of the score.
SIDE_TOLERANCE, SCORE_TOLERANCE = 0.01, 0.02


def around(network: Run, problem: Problem) -> Run:
    """`network` reads the problem's input where it lies. The result has rows of class, score and box for each frame."""
    facts, photo, images = problem.case.facts, problem.photo.byte().numpy(), problem.input.numpy()
    left, top, width, height = placement(photo, facts["imgsz"])
    canvas, sides = np.full((*facts["imgsz"], 3), 114, np.uint8), np.array([photo.shape[1], photo.shape[0]] * 2)
    limits = facts["settings"]
    cv2.setNumThreads(problem.threads)

    def select(boxes: Any, scores: Any) -> Any:
        # Far quicker than a maximum along each short row.
        anchors = np.unique(np.flatnonzero(scores > limits["conf"]) // scores.shape[1])
        boxes, classes, best = boxes[anchors], scores[anchors].argmax(1), scores[anchors].max(1)
        rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        kept = np.array(cv2.dnn.NMSBoxesBatched(rectangles, best, classes, 0, limits["iou"]), int)[: limits["max_det"]]
        shares = ((boxes[kept] - [left, top] * 2) / ([width, height] * 2)).clip(0, 1)
        return np.column_stack([classes[kept], best[kept], shares * sides])

    def run() -> Sequence[Any]:
        for image in images:
            cv2.resize(photo, (width, height), canvas[top : top + height, left : left + width])
            for colour, plane in zip(cv2.split(canvas), image, strict=True):
                np.multiply(colour, np.float32(1 / 255), out=plane)
        return [select(boxes, scores) for boxes, scores in zip(*network(), strict=True)]

    return run


def agree(found: Any, expected: Any) -> bool:
    """Both are best first."""
    sides = np.tile(expected[:, 4:] - expected[:, 2:4], 2)
    slack = np.column_stack([np.full((len(sides), 2), SCORE_TOLERANCE), (SIDE_TOLERANCE * sides).clip(min=1)])
    return bool(found.shape == expected.shape and (abs(found - expected) <= slack).all())
