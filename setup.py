"""Builds the native extensions and ships the start-up hook. Metadata is in pyproject.toml."""

import os
import shutil
import subprocess
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.command.editable_wheel import editable_wheel
from setuptools.errors import CompileError, LinkError
from wheel.wheelfile import WheelFile

CSRC = Path("fairseq_natlev/csrc")
HOOK = "natlev_boot.pth"
CUDA_MODULE = "_natlev_cuda"
# V100 to Blackwell. Those that the toolkit does not know are left out.
CUDA_ARCHITECTURES = (70, 75, 80, 86, 89, 90, 100, 120)
# auto: build CUDA if nvcc is found. 1: fail unless it builds. 0: do not build it.
CUDA_MODE = os.environ.get("NATLEV_CUDA", "auto")


def find_nvcc() -> str | None:
    in_cuda_home = Path(os.environ.get("CUDA_HOME", "/nonexistent"), "bin")
    return shutil.which("nvcc", path=in_cuda_home) or shutil.which("nvcc")


def architecture_flags(nvcc: str) -> list[str]:
    known = subprocess.check_output([nvcc, "--list-gpu-arch"], text=True).split()
    chosen = [number for number in CUDA_ARCHITECTURES if f"compute_{number}" in known]
    machine_code = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in chosen]
    return [*machine_code, f"-gencode=arch=compute_{chosen[-1]},code=compute_{chosen[-1]}"]


def toolkit_library_folders(nvcc: str, source: Path) -> list[str]:
    """Asks nvcc itself, which may be a wrapper script far from its toolkit."""
    plan = subprocess.run([nvcc, "--dryrun", source], capture_output=True, text=True, check=True)
    words = plan.stderr.replace('"', " ").split()
    return [word[2:] for word in words if word.startswith("-L") and not word.endswith("stubs")]


class BuildWithCuda(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if ext.name != CUDA_MODULE:
            super().build_extension(ext)
            return
        try:
            self.add_kernel(ext)
            super().build_extension(ext)
        except (subprocess.CalledProcessError, CompileError, LinkError) as error:
            # setuptools reports this and goes on, unless NATLEV_CUDA=1.
            raise CompileError(f"the CUDA oracle was not built: {error}") from error

    def add_kernel(self, ext: Extension) -> None:
        nvcc = find_nvcc()
        source = CSRC / "oracle_cuda.cu"
        if nvcc is None:
            raise CompileError("nvcc is neither on PATH nor in CUDA_HOME")
        kernel = Path(self.build_temp, "oracle_cuda.o")
        kernel.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-O3", "-std=c++17", "-Xcompiler=-fPIC", "--threads=0", *architecture_flags(nvcc)]
        subprocess.run([nvcc, *flags, "-c", source, "-o", kernel], check=True)
        ext.extra_objects = [str(kernel)]
        ext.library_dirs = toolkit_library_folders(nvcc, source)
        ext.libraries = ["cudart_static", "dl", "rt"]


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            self.copy_file(HOOK, os.path.join(self.build_lib, HOOK))
            recipes = Path(self.build_lib, "fairseq_natlev/recipes/examples")
            recipes.mkdir(parents=True, exist_ok=True)
            for recipe in Path("examples").rglob("*.toml"):
                self.copy_file(str(recipe), str(recipes / recipe.name))
            self.copy_tree("examples/mask_predict", str(recipes / "mask_predict"))


class EditableWithHook(editable_wheel):
    """An editable wheel has no step that adds a file at its root, so it is repacked."""

    def run(self) -> None:
        super().run()
        path = max(Path(self.dist_dir).glob("*.whl"), key=os.path.getmtime)
        with WheelFile(path) as wheel:
            names = [name for name in wheel.namelist() if not name.endswith("/RECORD")]
            files = {name: wheel.read(name) for name in names}
        with WheelFile(path, "w") as wheel:
            for name, content in {HOOK: Path(HOOK).read_bytes(), **files}.items():
                wheel.writestr(name, content)


def extension(name: str, sources: list[str], optional: bool = False) -> Extension:
    return Pybind11Extension(
        name,
        [str(CSRC / source) for source in sources],
        depends=[str(path) for pattern in ("*.h", "*.cu") for path in sorted(CSRC.glob(pattern))],
        cxx_std=17,
        extra_compile_args=["-O3", "-pthread", "-Wno-psabi"],
        extra_link_args=["-pthread"],
        optional=optional,
    )


def search_library() -> Extension:
    """Loaded with ctypes. tools/light_wheel.py builds it too."""
    return Extension(
        "_natlev_search",
        [str(CSRC / f"{name}.cpp") for name in ("search", "best", "shortlist", "links")],
        depends=[str(path) for path in sorted(CSRC.glob("*.*"))],
        extra_compile_args=["-O3", "-std=c++17", "-g0", "-Wno-psabi"],
        py_limited_api=True,
    )


# Top-level modules, so that a source tree on sys.path still finds the installed build.
CPU_SOURCES = ["bindings_cpu.cpp", "oracle_cpu.cpp", "aligner.cpp", "attention.cpp"]
extensions = [extension("_natlev_cpu", CPU_SOURCES), search_library()]
if CUDA_MODE == "1" or (CUDA_MODE != "0" and find_nvcc()):
    extensions.append(extension(CUDA_MODULE, ["bindings_cuda.cpp"], optional=CUDA_MODE != "1"))

setup(
    ext_modules=extensions,
    options={"build_ext": {"parallel": len(extensions)}},
    cmdclass={
        "build_ext": BuildWithCuda,
        "build_py": BuildWithHook,
        "editable_wheel": EditableWithHook,
    },
)
