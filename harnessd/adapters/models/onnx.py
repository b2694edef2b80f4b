"""Runs a network in ONNX form, on one core."""

from pathlib import Path

import numpy as np
import onnxruntime

from harnessd.memory.index.vectors import Floats


class OnnxNetwork:
    """Turns a text's token ids into a state for each, or into one vector if the model pools for itself."""

    def __init__(self, weights: Path) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [wanted.name for wanted in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name

    def run(self, token_ids: list[int]) -> Floats:
        ids = np.array([token_ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states: Floats = self._session.run([self._output], {name: inputs[name] for name in self._inputs})[0][
            0
        ]
        return states
