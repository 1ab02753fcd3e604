from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["Detections", "Detector", "Error", "Model", "__version__"]
__version__: str

class _CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...

class _HostArray(Protocol):
    @property
    def __array_interface__(self) -> dict[str, Any]: ...

_Array: TypeAlias = ArrayLike | _HostArray | _CudaArray
_Frame: TypeAlias = _Array | tuple[_Array, _Array]
_Format: TypeAlias = Literal["rgb", "bgr", "rgba", "bgra", "grey", "nv12"]

class Error(RuntimeError): ...

@final
class Model:
    def __new__(cls, path: str | PathLike[str] | None = None) -> Model: ...
    @property
    def names(self) -> list[str]: ...

@final
class Detections:
    @property
    def boxes(self) -> NDArray[np.float32]: ...
    @property
    def scores(self) -> NDArray[np.float32]: ...
    @property
    def classes(self) -> NDArray[np.int64]: ...
    @property
    def class_scores(self) -> NDArray[np.float32] | None: ...
    @property
    def truncated(self) -> bool: ...
    @property
    def seconds(self) -> float: ...
    def __len__(self) -> int: ...

@final
class Detector:
    def __new__(
        cls,
        model: Model,
        *,
        device: str = "auto",
        imgsz: int | tuple[int, int] | None = None,
        batch: int = 1,
        threads: int | None = None,
    ) -> Detector: ...
    @property
    def device(self) -> str: ...
    @property
    def device_note(self) -> str: ...
    def set_thresholds(
        self,
        *,
        conf: float | Sequence[float] | None = None,
        iou: float | None = None,
        max_det: int | None = None,
    ) -> None: ...
    def detect(
        self, frame: _Frame, format: _Format, *, class_scores: bool = False, stream: int | None = None
    ) -> Detections: ...
    def detect_batch(
        self, frames: Iterable[_Frame], format: _Format, *, class_scores: bool = False, stream: int | None = None
    ) -> list[Detections]: ...
    def submit(
        self, frames: Iterable[_Frame], format: _Format, *, class_scores: bool = False, stream: int | None = None
    ) -> None: ...
    def wait(self) -> list[Detections]: ...
