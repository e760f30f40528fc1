"""ONNX Runtime sessions that share the machine's cores."""

from pathlib import Path

import onnxruntime

from vlmshield.errors import SetupError
from vlmshield_runtime.workers import usable_cores

# Our models are too small to gain from more, and further cores serve other requests.
_MAX_THREADS_PER_CALL = 4


def open_session(
    model: Path | bytes, *, threads: int | None = None
) -> onnxruntime.InferenceSession:
    """Load a model from its file or its bytes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or min(usable_cores(), _MAX_THREADS_PER_CALL)
    options.log_severity_level = 3
    # Threads that spin on after a call take the cores from the next stage's model.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        name = model if isinstance(model, Path) else "that was unpacked"
        raise SetupError(f"the model {name} is missing or damaged: {error}") from error
