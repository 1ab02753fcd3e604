"""Each peer in its strongest form. A peer takes a problem and gives a function that runs it once."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from problem import Problem

Run = Callable[[], Sequence[Any]]

# Both would otherwise report their use over the network. Without its telemetry package, OpenVINO takes a stub.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def pytorch(problem: Problem) -> Run:
    module, images = problem.channels_last()
    torch.backends.cudnn.benchmark = True
    return partial(module, images)


def pytorch_compile(problem: Problem, mode: str = "default") -> Run:
    """The race captures its own CUDA graph, which spares the copies that the mode `reduce-overhead` makes."""
    importlib.import_module("torch._inductor.config").freezing = True  # type: ignore[attr-defined]
    # Every case is another shape through the same `forward`.
    importlib.import_module("torch._dynamo.config").recompile_limit = 256  # type: ignore[attr-defined]
    module, images = problem.channels_last()
    torch.backends.cudnn.benchmark = True
    return partial(torch.compile(module, mode=mode, dynamic=False), images)


def onnx_runtime(problem: Problem) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = problem.threads
    # Its threads spin within a run, but must not go on into another engine's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(problem.onnx, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None, {"input": problem.input.numpy()})


def open_vino(problem: Problem) -> Run:
    import openvino

    core = openvino.Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": problem.threads,
        # Left to itself it takes one thread a core, and BF16 where the processor has it.
        "ENABLE_HYPER_THREADING": True,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    compiled = core.compile_model(core.read_model(problem.onnx), "CPU", settings)
    if (threads := compiled.get_property("INFERENCE_NUM_THREADS")) != problem.threads:
        raise RuntimeError(f"it takes {threads} threads, not {problem.threads}")
    request = compiled.create_infer_request()
    images = problem.input.numpy()
    request.set_input_tensor(openvino.Tensor(images, shared_memory=True))

    def run(_must_outlive_the_request: object = images) -> Sequence[Any]:
        return tuple(request.infer(share_outputs=True).to_tuple())

    return run


def tensor_rt(problem: Problem) -> Run:
    """Strongly typed, so the FP16 model sets the precision. That is the one way that TensorRT 10 and 11 share."""
    import tensorrt as trt

    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(problem.onnx):
        raise RuntimeError("; ".join(str(parser.get_error(index)) for index in range(parser.num_errors)))
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    if plan is None:
        raise RuntimeError("the engine could not be built")
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    context = engine.create_execution_context()

    context.set_tensor_address("input", problem.input.data_ptr())
    outputs = []
    for name in (network.get_output(index).name for index in range(network.num_outputs)):
        dtype = {trt.float16: torch.float16, trt.float32: torch.float32}[engine.get_tensor_dtype(name)]
        outputs.append(torch.empty(tuple(engine.get_tensor_shape(name)), dtype=dtype, device=problem.device))
        context.set_tensor_address(name, outputs[-1].data_ptr())

    def run(_must_outlive_the_context: object = (logger, runtime, engine)) -> Sequence[Any]:
        if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise RuntimeError("the engine could not be run")
        return outputs

    return run


@dataclass(frozen=True)
class Peer:
    prepare: Callable[[Problem], Run]
    packages: tuple[str, ...]  # its own first
    devices: tuple[str, ...]
    # Where it runs unasked. On a CPU, compiling takes minutes.
    default_on: tuple[str, ...]

    def missing(self) -> list[str]:
        return [package for package in self.packages if importlib.util.find_spec(package) is None]

    def version(self) -> str:
        return str(importlib.import_module(self.packages[0]).__version__).split("-")[0]


CPU, CUDA, BOTH = ("cpu",), ("cuda",), ("cpu", "cuda")
EXPORT = ("onnx", "onnxscript")
PEERS = {
    "openvino": Peer(open_vino, ("openvino", *EXPORT), CPU, CPU),
    "onnxruntime": Peer(onnx_runtime, ("onnxruntime", *EXPORT), CPU, CPU),
    "pytorch": Peer(pytorch, ("torch",), BOTH, BOTH),
    "pytorch-compile": Peer(pytorch_compile, ("torch",), BOTH, CUDA),
    "pytorch-max-autotune": Peer(partial(pytorch_compile, mode="max-autotune-no-cudagraphs"), ("torch",), BOTH, ()),
    "tensorrt": Peer(tensor_rt, ("tensorrt", *EXPORT), CUDA, CUDA),
}
