"""Times the commands that read and write files, on folders that it makes, and prints Markdown tables.

    python benches/files.py
    python benches/files.py --photos 40 --scale 0.1

It needs OpenCV. With Ultralytics' `yolo` on PATH, both run the folder through one untrained YOLO11n, and `convert`
gets checkpoints. Times are of whole processes, from start to exit.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Folders repeat these few photos by hard links, so nothing waits for a disk.
ORIGINALS = {"12mp": (4000, 3000, "jpg", 4), "fitted": (640, 480, "bmp", 4), "small": (640, 480, "jpg", 100)}
BOXES_A_PHOTO = 5
SAVE_CHECKPOINTS = "from ultralytics import YOLO\nfor scale in 'nl': YOLO(f'yolo11{scale}.yaml').save(f'{scale}.pt')"


@dataclass
class Cost:
    wall: float
    processor: float
    megabytes: float

    def cells(self) -> list[str]:
        return [f"{self.wall:.2f}", f"{self.processor:.2f}", f"{self.megabytes:.0f}"]


def draw_originals(folder: Path) -> None:
    """Runs in a process of its own, since a child's peak memory starts from its parent's."""
    import cv2
    import numpy as np

    leaf, noise = cv2.imread(str(ROOT / "samples/drawn-leaf.jpg")), np.random.default_rng(0)
    for kind, (width, height, extension, count) in ORIGINALS.items():
        (folder / kind).mkdir(parents=True)
        for number in range(count):
            light = cv2.resize(noise.normal(0, 12, (6, 8, 3)).astype(np.float32), (width, height))
            # Grain makes the file as large as a phone's, about 4 MB at 12 megapixels.
            grain = 6 * noise.standard_normal((height, width, 1), np.float32)
            pixels = (cv2.resize(leaf, (width, height)) + light + grain).clip(0, 255).astype(np.uint8)
            options = [cv2.IMWRITE_JPEG_QUALITY, 92] if extension == "jpg" else []
            cv2.imwrite(str(folder / kind / f"{number}.{extension}"), pixels, options)


class Bench:
    def __init__(self, binary: Path, work: Path) -> None:
        self.binary, self.work = binary, work
        self.environment = {**os.environ, "YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": str(work)}
        shipped = json.loads(subprocess.check_output([binary, "info", "--json"]))
        self.classes, self.size = len(shipped["classes"]), " x ".join(map(str, shipped["imgsz"]))

    def run(self, command: Sequence[str | Path]) -> Cost:
        shutil.rmtree(self.work / "out", ignore_errors=True)
        with tempfile.TemporaryFile("w+") as log:
            start = time.perf_counter()
            child = subprocess.Popen(command, cwd=self.work, env=self.environment, stdout=log, stderr=log)
            _, status, usage = os.wait4(child.pid, 0)
            wall = time.perf_counter() - start
            if status != 0:
                log.seek(0)
                sys.exit(f"{command} failed:\n{log.read()[-2000:]}")
        bytes_a_unit = 1 if sys.platform == "darwin" else 1024
        return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * bytes_a_unit / 1e6)

    def gdfc(self, arguments: str) -> Cost:
        return self.run([self.binary, *arguments.split()])

    def photos(self, kind: str, count: int) -> str:
        folder, originals = self.work / f"{kind}-{count}", sorted((self.work / "originals" / kind).iterdir())
        if not folder.exists():
            folder.mkdir()
            for number in range(count):
                original = originals[number % len(originals)]
                os.link(original, folder / f"{number}{original.suffix}")
        return folder.name

    def labelled(self, count: int) -> str:
        """Classes without names match any model that has as many."""
        folder, draw = self.work / self.photos("small", count), random.Random(0).uniform
        (folder / "data.yaml").write_text(f"val: .\nnc: {self.classes}\n")
        for number in range(count):
            boxes = [f"{draw(0.3, 0.7):.4f} {draw(0.3, 0.7):.4f} 0.4 0.3" for _ in range(BOXES_A_PHOTO)]
            (folder / f"{number}.txt").write_text("".join(f"{number % self.classes} {box}\n" for box in boxes))
        return folder.name


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] + ["---:"] * (len(header) - 1), *rows]:
        print("|", " | ".join(row), "|")
    print(flush=True)


def race_folder(bench: Bench, count: int, has_yolo: bool) -> None:
    predict = "predict --device cpu --json" + (" --weights n.pt" if has_yolo else "")
    large, fewer = bench.photos("12mp", count), max(count // 10, 1)
    decoding = bench.gdfc(f"{predict} --imgsz 32 {large}")
    inference = bench.gdfc(f"{predict} --imgsz 480x640 {bench.photos('fitted', count)}")
    whole = bench.gdfc(f"{predict} --imgsz 480x640 {large}")
    costs = {
        "Decoding alone: `--imgsz 32`": decoding,
        "Inference alone: BMP files of the input's size": inference,
        "`gdfc predict`": whole,
        f"The same on {fewer} photos": bench.gdfc(f"{predict} --imgsz 480x640 {bench.photos('12mp', fewer)}"),
    }
    if has_yolo:
        options = f"model=n.pt source={large} imgsz=480,640 device=cpu save=False verbose=False"
        costs["`yolo predict`"] = bench.run(["yolo", "predict", *options.split()])
    header = [f"{count} photos of 12 megapixels at 480 x 640", "Seconds", "Processor seconds", "Peak MB", "Over gdfc's"]
    print_table(header, [[name, *cost.cells(), f"{cost.wall / whole.wall:.2f}x"] for name, cost in costs.items()])
    slower, both = max(decoding.wall, inference.wall), decoding.wall + inference.wall
    print(f"gdfc takes {whole.wall / slower:.2f}x the slower stage, and {whole.wall / both:.2f}x their sum.\n")


def time_commands(bench: Bench, scale: float, has_yolo: bool) -> None:
    def drawing(kind: str, options: str) -> Callable[[int], str]:
        return lambda count: f"predict --device cpu {bench.photos(kind, count)} --out out {options}"

    crowded = "--conf 0 --max-det 300"
    jobs: list[tuple[str, int, Callable[[int], str]]] = [
        ("`val`", 300, lambda count: f"val --device cpu --data {bench.labelled(count)} --out out"),
        ("`data check`", 1500, lambda count: f"data check {bench.labelled(count)} --out out"),
        ("`data split`", 1500, lambda count: f"data split {bench.labelled(count)} --out out"),
        ("Drawing, 640 x 480", 300, drawing("small", "")),
        ("Drawing, 640 x 480, 300 boxes each", 30, drawing("small", crowded)),
        ("Drawing, 12 megapixels", 10, drawing("12mp", "")),
        ("Drawing, 12 megapixels, 300 boxes each", 4, drawing("12mp", crowded)),
    ]
    rows = []
    for name, usual, command in jobs:
        counts = [max(round(usual * scale), 1) * factor for factor in (1, 10)]
        rows.append((f"{name}: {counts[0]} and {counts[1]} photos", [bench.gdfc(command(n)) for n in counts]))
    if has_yolo:
        rows.append(("`convert`: YOLO11n and YOLO11l", [bench.gdfc(f"convert {size}.pt out/weights") for size in "nl"]))
    else:
        print("`convert` is left out: its checkpoints need Ultralytics.\n")
    title = f"Job, with the shipped model at {bench.size}"
    header = [title, *["Seconds", "Processor seconds", "Peak MB"] * 2, "Growth of processor time"]
    print_table(header, [[name, *a.cells(), *b.cells(), f"{b.processor / a.processor:.1f}x"] for name, (a, b) in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/gdfc", help="default: the release build")
    parser.add_argument("--photos", type=int, default=500, help="in the folder of large photos (default: 500)")
    parser.add_argument("--scale", type=float, default=1.0, help="times the other commands' counts (default: 1)")
    parser.add_argument("--only", choices=["folder", "commands"], help="default: both")
    arguments = parser.parse_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} does not exist: run `cargo build --release`")

    with tempfile.TemporaryDirectory() as work:
        with ProcessPoolExecutor(1) as pool:
            pool.submit(draw_originals, Path(work) / "originals").result()
        bench, has_yolo = Bench(arguments.binary.resolve(), Path(work)), shutil.which("yolo") is not None
        if has_yolo:
            bench.run([sys.executable, "-c", SAVE_CHECKPOINTS])
        if arguments.only != "commands":
            race_folder(bench, arguments.photos, has_yolo)
        if arguments.only != "folder":
            time_commands(bench, arguments.scale, has_yolo)


if __name__ == "__main__":
    main()
