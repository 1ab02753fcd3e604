"""What a call through C or Python adds to a frame. It fails if a call's median is 20 microseconds or more.

Each result says how long the engine took, and that is taken from the time of the same call. So noise in the network's
time cancels, and the wrappers still meet the caches as the network leaves them. On the CPU it leaves them
cold, which is most of the cost; --imgsz 32 shows the wrappers with warmer ones.

Python makes each NumPy array when it is first read, so a third row shows the call with those reads.

Example: python benches/calls/measure.py --prefix ~/.local --device cpu
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gdfc
import numpy as np
from numpy.typing import NDArray

LIMIT_MICROSECONDS = 20
WARM_UP = 20


def through_c(prefix: Path, device: str, side: int, boxes: int, calls: int) -> NDArray[np.float64]:
    source, lib = Path(__file__).with_name("through_c.c"), prefix.resolve() / "lib"
    with tempfile.TemporaryDirectory() as folder:
        program, flags = f"{folder}/through_c", [f"-I{prefix}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lgdfc"]
        subprocess.run(["cc", "-O2", source, *flags, "-o", program], check=True)
        printed = subprocess.check_output([program, device, *map(str, [side, boxes, calls])], text=True)
    return np.loadtxt(printed.splitlines())


def through_python(device: str, side: int, boxes: int, calls: int, reads: bool) -> NDArray[np.float64]:
    frame = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
    detector = gdfc.Detector(gdfc.Model(), device=device, imgsz=side or None)
    detector.set_thresholds(conf=0, iou=1, max_det=boxes)
    samples, found = [], None
    for _ in range(calls):
        start = time.perf_counter()
        # This frees the results of the call before, which counts too.
        found = detector.detect(frame, "rgb")
        _ = reads and (found.boxes, found.scores, found.classes)
        samples.append([time.perf_counter() - start, found.seconds, len(found)])
    return np.array(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--prefix", type=Path, required=True, help="where scripts/install-c put the library")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--imgsz", type=int, default=0, help="the network's side, if not the model's own")
    parser.add_argument("--calls", type=int, default=1000, help="timed for each row")
    options = parser.parse_args()
    if options.calls < 1:
        parser.error("--calls must be at least 1")
    detector = gdfc.Detector(gdfc.Model(), device=options.device)
    if "simulator" in detector.device_note:
        parser.error("the simulator gives no times")

    print(f"Microseconds for a 1280 x 720 frame on {detector.device} ({detector.device_note})")
    print(f"{'through':34}{'boxes':>6}{'engine':>10}{'added':>10}{'p99':>10}")
    medians = []
    for boxes in [10, 300]:
        job = detector.device, options.imgsz, boxes, WARM_UP + options.calls
        rows = {
            "C": through_c(options.prefix, *job),
            "Python": through_python(*job, reads=False),
            "Python, and reading the 3 arrays": through_python(*job, reads=True),
        }
        for language, samples in rows.items():
            whole, engine, found = samples[WARM_UP:].T
            median, p99 = np.percentile((whole - engine) * 1e6, [50, 99])
            print(f"{language:34}{found.min():6.0f}{np.median(engine) * 1e6:10.0f}{median:10.2f}{p99:10.2f}")
            medians += [] if "reading" in language else [median]
    if max(medians) >= LIMIT_MICROSECONDS:
        sys.exit(f"a median is not under {LIMIT_MICROSECONDS} microseconds")


if __name__ == "__main__":
    main()
