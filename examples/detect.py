"""Prints the diseases in a photo.

python examples/detect.py samples/drawn-leaf.jpg
"""

import sys

import gdfc
from PIL import Image, ImageOps

if len(sys.argv) != 2:
    sys.exit("usage: python detect.py PHOTO")

model = gdfc.Model()
detector = gdfc.Detector(model)
print(f"device: {detector.device} ({detector.device_note})", file=sys.stderr)

photo = ImageOps.exif_transpose(Image.open(sys.argv[1])).convert("RGB")
found = detector.detect(photo, "rgb")
for index, score, box in zip(found.classes, found.scores, found.boxes, strict=True):
    print(model.names[index], score, *box)
