"""The installed C library, and every language against the command. scripts/test-install runs this on the simulator."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import gdfc
import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
PREFIX = Path(os.environ["GDFC_PREFIX"])
WORK = PREFIX / "work"
ENVIRONMENT = {**os.environ, "PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig")}
# The loader stops at the empty libraries in WORK, so they hide a real driver too.
DRIVERS: dict[str, dict[str, str]] = {"cpu": {"LD_LIBRARY_PATH": str(WORK)}, "cuda:0": {}}
BINARIES = [PREFIX / "lib/libgdfc.so", *Path(gdfc.__file__).parent.glob("*.so")]


def run(*command: str | Path, settings: Mapping[str, str] = {}, status: int = 0) -> subprocess.CompletedProcess[str]:
    environment = {**ENVIRONMENT, **settings}
    ended = subprocess.run(command, cwd=WORK, env=environment, capture_output=True, text=True, check=False)
    assert ended.returncode == status, ended.stdout + ended.stderr
    return ended


def build(source: str, *options: str) -> None:
    flags = run("pkg-config", "--cflags", "--libs", "gdfc").stdout.split()
    warnings = ["-Wall", "-Wextra", "-Werror"]
    run("cc", *warnings, ROOT / source, *flags, f"-Wl,-rpath,{PREFIX}/lib", *options, "-o", Path(source).stem)


@pytest.fixture(scope="module", autouse=True)
def programs() -> None:
    WORK.mkdir()
    for name in ["libcuda.so", "libcuda.so.1"]:
        (WORK / name).touch()
    # Decoders of JPEG differ in the last bit, so all read the same pixels from other files.
    for name in ["leaf.png", "leaf.ppm"]:
        Image.open(ROOT / "samples/drawn-leaf.jpg").save(WORK / name)
    shutil.copy(next(ROOT.glob("weights/*.safetensors")), WORK / "model.safetensors")
    build("examples/c/detect.c", "-std=c99", "-pedantic")
    build("c/tests/api.c", "-pthread", "-ldl")


@pytest.mark.parametrize("device", DRIVERS)
def test_every_function_works_or_refuses_and_none_prints(device: str) -> None:
    ended = run("./api", device, gdfc.__version__, settings=DRIVERS[device])
    assert [line for line in (ended.stdout + ended.stderr).splitlines() if "gdfc-simulator" not in line] == []


@pytest.mark.parametrize("device", DRIVERS)
def test_rust_c_python_and_the_command_agree_to_the_bit(device: str) -> None:
    command = run(PREFIX / "bin/gdfc", "predict", "leaf.png", "--json", settings=DRIVERS[device])
    boxes = json.loads(command.stdout)["detections"]
    expected = [[box["name"], *np.array([box["score"], *box["box"]], np.float32)] for box in boxes]
    assert expected and f"device: {device}" in command.stderr

    examples: list[list[str | Path]] = [
        [PREFIX / "bin/stream", "leaf.png"],
        ["./detect", "leaf.ppm"],
        [sys.executable, ROOT / "examples/detect.py", "leaf.png"],
    ]
    for example in examples:
        ended = run(*example, settings=DRIVERS[device])
        rows = [line.removeprefix("leaf.png ").rsplit(" ", 5) for line in ended.stdout.splitlines()]
        assert [[name, *map(np.float32, numbers)] for name, *numbers in rows] == expected, example
        assert ended.stderr.startswith(f"device: {device} ("), example


@pytest.mark.parametrize("failure", ["cuMemAlloc:1", "cuGraphLaunch:1"])
def test_a_failing_driver_call_is_an_error(failure: str) -> None:
    assert "error: CUDA failed" in run("./detect", "leaf.ppm", settings={"GDFC_SIM_FAIL": failure}, status=1).stderr


def test_cmake_links_the_shared_and_the_static_library() -> None:
    run("cmake", "-S", ROOT / "examples/c", "-B", "build", f"-DCMAKE_PREFIX_PATH={PREFIX}")
    run("cmake", "--build", "build")
    programs = ["./detect", "build/detect", "build/detect_static"]
    [printed] = {run(program, "leaf.ppm", settings=DRIVERS["cpu"]).stdout for program in programs}
    assert printed and not any("gdfc" in name for name in needed(WORK / "build/detect_static"))


def test_the_header_serves_cpp() -> None:
    run("c++", "-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror", "-x", "c++", PREFIX / "include/gdfc.h")


def test_the_benchmarks_program_compiles() -> None:
    build("benches/calls/through_c.c")


def needed(binary: Path) -> list[str]:
    return re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", binary).stdout)


def symbols(binary: Path, which: str) -> set[str]:
    return {line.split()[-1].split("@")[0] for line in run("nm", "--dynamic", which, binary).stdout.splitlines()}


@pytest.mark.parametrize("binary", BINARIES, ids=["library", "wheel"])
def test_it_links_the_c_runtime_alone_and_nothing_of_its_networking(binary: Path) -> None:
    libraries, imports = needed(binary), symbols(binary, "--undefined-only")
    assert libraries and all(re.match(r"(lib(c|m|dl|rt|pthread|gcc_s)\.so|ld-linux)", name) for name in libraries)
    assert "dlopen" in imports and not imports & {"socket", "connect", "getaddrinfo"}


def test_the_library_exports_what_the_header_declares() -> None:
    code = re.sub("//.*", "", (PREFIX / "include/gdfc.h").read_text())
    assert symbols(BINARIES[0], "--defined-only") == set(re.findall(r"\b(gdfc_\w+)\(", code))
