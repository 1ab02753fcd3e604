"""The installed wheel. scripts/test-install runs this in a new virtual environment, on the simulator."""

import ctypes
import gc
import importlib.metadata
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

import gdfc
import numpy as np
import pytest
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]

MODEL = gdfc.Model()
RGB = np.random.default_rng(1).integers(0, 256, (30, 40, 3), np.uint8)
NV12 = RGB.reshape(-1, 40)[:45]
DRIVER = ctypes.CDLL("libcuda.so")

on_both = pytest.mark.parametrize("device", ["cpu", "cuda"])


def keen(device: str, batch: int = 1) -> gdfc.Detector:
    detector = gdfc.Detector(MODEL, device=device, imgsz=(32, 64), batch=batch, threads=1)
    detector.set_thresholds(conf=0, iou=1, max_det=10)
    return detector


def rows(found: gdfc.Detections) -> list[object]:
    assert len(found) == 10 and found.truncated
    return list(zip(found.classes.tolist(), found.scores.tolist(), found.boxes.tolist(), strict=True))


class CudaArray:
    """A copy on the card, described as CuPy and PyTorch describe theirs."""

    def __init__(self, pixels: Pixels, **entries: object) -> None:
        context, memory, size = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t(pixels.size)
        assert DRIVER.cuInit(0) == DRIVER.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert DRIVER.cuCtxSetCurrent(context) == DRIVER.cuMemAlloc_v2(ctypes.byref(memory), size) == 0
        assert DRIVER.cuMemcpyHtoD_v2(memory, pixels.tobytes(), size) == 0
        described = {"shape": pixels.shape, "typestr": "|u1", "data": (memory.value, False), "version": 3}
        self.__cuda_array_interface__: dict[str, Any] = described | entries


def test_it_is_installed_with_its_types_and_needs_numpy_alone() -> None:
    assert Path(gdfc.__file__).is_relative_to(sys.prefix) and Path(gdfc.__file__).with_name("py.typed").exists()
    assert importlib.metadata.requires("gdfc") == ["numpy>=1.21"]
    assert importlib.metadata.version("gdfc") == gdfc.__version__


def test_a_model_comes_from_a_file() -> None:
    assert gdfc.Model(next(Path(__file__).parents[2].glob("weights/*.safetensors"))).names == MODEL.names
    with pytest.raises(OSError, match="absent"):
        gdfc.Model("absent")


@on_both
def test_every_layout_of_the_same_pixels_gives_the_same_boxes(device: str) -> None:
    detector, rgba = keen(device), np.dstack([RGB, RGB[..., 0]])
    expected = rows(detector.detect(RGB, "rgb"))
    pitched = np.pad(RGB, [(1, 2), (3, 4), (0, 0)])[1:-2, 3:-4]
    for layout in [pitched, np.asfortranarray(RGB), RGB[::-1].copy()[::-1], rgba[..., :3]]:
        assert rows(detector.detect(layout, "rgb")) == expected
    assert rows(detector.detect(RGB[..., ::-1], "bgr")) == expected != rows(detector.detect(RGB, "bgr"))
    assert rows(detector.detect(rgba, "rgba")) == rows(detector.detect(rgba[..., [2, 1, 0, 3]], "bgra")) == expected
    assert rows(detector.detect(RGB[..., 0], "grey")) == rows(detector.detect(RGB[..., [0, 0, 0]], "rgb"))
    apart = NV12[:30], NV12[30:].reshape(15, 20, 2).copy()
    assert rows(detector.detect(NV12, "nv12")) == rows(detector.detect(apart, "nv12"))


@on_both
def test_batches_keep_their_order(device: str) -> None:
    detector, frames = keen(device, batch=2), [RGB, RGB[:9], RGB[:, :7]]
    expected = [rows(detector.detect(frame, "rgb")) for frame in frames]
    assert [rows(found) for found in detector.detect_batch(frames, "rgb")] == expected

    reused = RGB.copy()
    detector.submit([reused, frames[1]], "rgb", class_scores=True)
    reused[:] = 0
    detector.submit(frames[2:], "rgb", stream=0)
    with pytest.raises(ValueError, match="in flight already"):
        detector.submit([RGB], "rgb")
    with pytest.raises(ValueError, match="wait for the submitted"):
        detector.detect(RGB, "rgb", stream=0)
    results = detector.wait() + detector.wait()
    assert [rows(found) for found in results] == expected
    assert [found.class_scores is None for found in results] == [False, False, True]
    with pytest.raises(ValueError, match="no frames"):
        detector.wait()


def test_thresholds_and_scores_by_class() -> None:
    detector, classes = keen("cpu"), len(MODEL.names)
    found = detector.detect(RGB, "rgb", class_scores=True)
    assert found.class_scores is not None and (found.class_scores[range(10), found.classes] == found.scores).all()
    for wrong in [[], [0.5], [2.0] * classes]:
        with pytest.raises(ValueError):
            detector.set_thresholds(conf=wrong, max_det=1)
    assert rows(detector.detect(RGB, "rgb")) == rows(found)

    detector.set_thresholds(conf=[float(index == found.classes[0]) for index in range(classes)])
    assert found.classes[0] not in detector.detect(RGB, "rgb").classes
    detector.set_thresholds(conf=1)
    nothing = detector.detect(RGB, "rgb", class_scores=True)
    assert nothing.boxes.shape == (0, 4) and np.shape(np.asarray(nothing.class_scores)) == (0, classes)


@pytest.mark.parametrize(
    ("frame", "format", "error", "words"),
    [
        (RGB, "yuv", ValueError, "unknown format"),
        (RGB / 255, "rgb", TypeError, "uint8"),
        (None, "rgb", TypeError, "uint8"),
        (RGB[:0], "rgb", ValueError, "shape"),
        (RGB[None], "rgb", ValueError, "shape"),
        (RGB.transpose(2, 0, 1), "rgb", ValueError, "3 channels, not 40"),
        (np.zeros((1, 65536), np.uint8), "grey", ValueError, "1 to 65535"),
        # No memory could hold a copy of these two.
        (np.broadcast_to(RGB[0, 0], (1 << 26, 1 << 26, 3)), "rgb", ValueError, "1 to 65535"),
        ((NV12[:30], np.broadcast_to(NV12[0, 0], (1 << 26, 1 << 26))), "nv12", ValueError, "15 rows"),
        (NV12[:44], "nv12", ValueError, "3/2"),
        ((NV12[:30], NV12[31:]), "nv12", ValueError, "15 rows"),
    ],
)
def test_bad_frames_are_refused(frame: Any, format: Any, error: type[Exception], words: str) -> None:
    with pytest.raises(error, match=words):
        keen("cpu").detect(frame, format)


def test_bad_options_are_refused_and_cuda_never_falls_back() -> None:
    with pytest.raises(ValueError, match="multiple of 32"):
        gdfc.Detector(MODEL, imgsz=100)
    with pytest.raises(ValueError, match="a batch has"):
        gdfc.Detector(MODEL, batch=0)
    with pytest.raises(gdfc.Error, match="no cuda:9"):
        gdfc.Detector(MODEL, device="cuda:9")


def test_arrays_on_the_card_are_read_where_they_are() -> None:
    detector = keen("cuda")
    assert rows(detector.detect(CudaArray(RGB), "rgb")) == rows(detector.detect(RGB, "rgb"))
    cropped = CudaArray(RGB, shape=(30, 25, 3), strides=RGB.strides, stream=None)
    assert rows(detector.detect(cropped, "rgb")) == rows(detector.detect(RGB[:, :25], "rgb"))
    planes = CudaArray(NV12[:30]), CudaArray(NV12[30:])
    assert rows(detector.detect(planes, "nv12")) == rows(detector.detect(NV12, "nv12"))

    with pytest.raises(ValueError, match="in one piece"):
        detector.detect(CudaArray(RGB, strides=(40, 1, 1200)), "rgb")
    with pytest.raises(ValueError, match="same device"):
        detector.detect((planes[0], NV12[30:]), "nv12")
    with pytest.raises(ValueError, match="cannot read a frame at"):
        detector.detect(CudaArray(RGB, data=(RGB.ctypes.data, False)), "rgb")
    with pytest.raises(ValueError, match="on the CPU cannot read"):
        keen("cpu").detect(CudaArray(RGB), "rgb")


def test_an_array_is_read_on_its_stream_and_held_while_in_flight() -> None:
    detector, array, stream = keen("cuda"), CudaArray(RGB), ctypes.c_void_p()
    assert DRIVER.cuStreamCreate(ctypes.byref(stream), 0) == 0
    array.__cuda_array_interface__["stream"] = stream.value
    with pytest.raises(ValueError, match="different CUDA streams"):
        detector.detect_batch([array, CudaArray(RGB)], "rgb")
    detector.submit([array], "rgb")
    held = weakref.ref(array)
    del array
    assert held() is not None
    assert rows(detector.wait()[0]) == rows(detector.detect(RGB, "rgb")) and held() is None

    # The simulator refuses a stream that is gone, which shows that the work is queued there.
    assert DRIVER.cuStreamDestroy_v2(stream) == 0
    with pytest.raises(gdfc.Error, match="CUDA failed"):
        detector.detect(CudaArray(RGB, stream=stream.value), "rgb")


@on_both
def test_eight_threads_may_share_a_model_or_a_detector(device: str) -> None:
    shared = keen(device)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda own: rows((keen(device) if own else shared).detect(RGB, "rgb")), [True, False] * 4)
    assert list(results) == [rows(shared.detect(RGB, "rgb"))] * 8


def test_other_threads_run_during_a_call() -> None:
    detector, go, has_run = keen("cpu"), threading.Lock(), threading.Event()

    def run_when_let() -> None:
        with go:
            has_run.set()

    go.acquire()
    other = threading.Thread(target=run_when_let)
    interval = sys.getswitchinterval()
    # No thread is now made to give up the GIL, so the other runs only if a call lets go of it.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.release()
        assert any(detector.detect(RGB, "rgb") and has_run.is_set() for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_calls_leave_no_objects_behind() -> None:
    detector = keen("cpu")

    def blocks_after(frames: int) -> int:
        for index in range(frames):
            detector.submit([RGB[: 1 + index % 30]], "rgb", class_scores=True)
            detector.wait()
        gc.collect()
        return sys.getallocatedblocks()

    # A leak would take at least one block a frame.
    before = blocks_after(30)
    assert blocks_after(300) - before < 150


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_drop_a_detector() -> None:
    detector = gdfc.Detector(MODEL, device="cpu", imgsz=32, threads=2)
    if (child := os.fork()) == 0:
        sys.unraisablehook = lambda _: os._exit(1)
        del detector
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
