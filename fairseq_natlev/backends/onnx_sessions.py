"""ONNX Runtime's sessions: made from memory, with no telemetry, and safe across a fork."""

import ctypes
import os
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from ..formats.manifests import DAMAGE_ADVICE
from ..formats.model_files import ModelFiles
from ..formats.model_folder import GRAPHS
from ..messages import NatlevError

# ONNX Runtime stores a device id and reports to its makers, unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

PRECISIONS = ("float32", "int8")
STUDENTS = "student."
"""A teacher's graph names a file of its student's with this before it."""


def weight_file(precision: str) -> str:
    return f"{precision}.weights"


def graph_file(name: str, precision: str) -> str:
    return f"{name}.{precision}.onnx"


class Session:
    """Runs one of a model's graphs. It opens no file, so a graph cannot name one elsewhere."""

    def __init__(self, files: ModelFiles, name: str, precision: str, threads: int) -> None:
        self._files = files
        self._name = name
        self._precision = precision
        self._threads = threads
        self._start()
        self.inputs = [entry.name for entry in self._session.get_inputs()]
        self.outputs = [entry.name for entry in self._session.get_outputs()]

    def _start(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = 4
        options.enable_mem_pattern = False  # it plans for shapes that repeat, and ours do not
        # Waking a thread takes as long as a small product, so it waits for the next, but briefly:
        # on a busy machine it takes the core that the working one needs.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "100")
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Its arena would keep the room of the weights that it has packed and no longer needs.
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        folder = self._name.rpartition("/")[0]
        file = weight_file(self._precision)
        paths = {name: f"{folder}/{name}" for name in map(weight_file, PRECISIONS)}
        paths[STUDENTS + file] = f"{GRAPHS}/{file}"
        graph = bytes(self._files[self._name])
        # A file is checked when it is first read, so only those that the graph names are.
        names = [name for name in paths if name.encode() in graph and paths[name] in self._files]
        buffers = [self._files[paths[name]] for name in names]
        options.add_external_initializers_from_files_in_memory(names, buffers, [*map(len, buffers)])
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common class
            raise self._damaged(error) from None
        self._process = os.getpid()

    def __call__(self, feeds: Mapping[str, NDArray[Any]]) -> list[Any]:
        try:
            return self._own().run(self.outputs, {name: feeds[name] for name in self.inputs})
        except Exception as error:
            raise self._damaged(error) from None

    def binding(self) -> Any:
        """For runs that keep most of their inputs, or that write into those."""
        return self._own().io_binding()

    def run_bound(self, binding: Any) -> None:
        try:
            self._session.run_with_iobinding(binding)
        except Exception as error:
            raise self._damaged(error) from None

    def _own(self) -> Any:
        if self._is_forked():
            self._abandon()
            self._start()
        return self._session

    # These three may run while Python exits, when this module's names are gone.
    def __del__(self) -> None:
        if "_process" in vars(self) and self._is_forked():
            self._abandon()

    def _is_forked(self, getpid: Any = os.getpid) -> bool:
        return self._threads > 1 and self._process != getpid()

    def _abandon(
        self, keep: Any = ctypes.pythonapi.Py_IncRef, wrap: Any = ctypes.py_object
    ) -> None:
        """A fork has none of its parent's threads, and freeing the session would wait for them."""
        keep(wrap(self._session))

    def _damaged(self, error: Exception) -> NatlevError:
        cause = " ".join(str(error).split())[-200:]
        return NatlevError(
            f"{self._files.folder / self._name}: cannot run: {cause}; {DAMAGE_ADVICE}"
        )
