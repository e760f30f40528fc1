"""What Triton's Python backend runs for either network. It is copied into the repository."""

import json
from pathlib import Path
from typing import Any

import torch
import torch_models
import triton_python_backend_utils as backend
from safetensors.numpy import load_file
from torch.utils import dlpack


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self._inputs = [given["name"] for given in json.loads(args["model_config"])["input"]]
        on_gpu = args["model_instance_kind"] == "GPU"
        device = torch.device(f"cuda:{args['model_instance_device_id']}" if on_gpu else "cpu")
        folder = Path(args["model_repository"]) / args["model_version"]
        if (weights := folder / "denoiser.safetensors").exists():
            self._run = torch_models.denoiser_runner(load_file(weights), device)
        else:
            self._run = torch_models.unet_runner(folder, device)

    def execute(self, requests: list[Any]) -> list[Any]:
        """The batcher joins only requests of one shape."""
        # Through DLPack, since some builds' `as_numpy` gives corrupt data under numpy 2.
        columns = [
            [
                dlpack.from_dlpack(backend.get_input_tensor_by_name(request, name).to_dlpack())
                for request in requests
            ]
            for name in self._inputs
        ]
        outputs = self._run(*map(torch.cat, columns)).split([len(rows) for rows in columns[0]])
        return [
            backend.InferenceResponse(
                [backend.Tensor.from_dlpack("output", dlpack.to_dlpack(output.clone()))]  # type: ignore[attr-defined]
            )
            for output in outputs
        ]
