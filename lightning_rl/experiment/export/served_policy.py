"""Serves an exported policy. MLflow copies this file into the model; it needs no lightning_rl."""

from typing import Any

import numpy as np
import onnxruntime
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class ServedPolicy(PythonModel):
    """Takes and gives one array, or a dict of them where the ONNX file has several."""

    def load_context(self, context: Any) -> None:
        self.session = onnxruntime.InferenceSession(context.artifacts["policy"])

    # MLflow warns about any hint on `model_input` that also admits a dict.
    def predict(self, context: Any, model_input: np.ndarray, params: Any = None) -> Any:
        first = self.session.get_inputs()[0].name
        inputs = model_input if isinstance(model_input, dict) else {first: model_input}
        names = [port.name for port in self.session.get_outputs()]
        outputs = self.session.run(names, inputs)
        return outputs[0] if len(names) == 1 else dict(zip(names, outputs, strict=True))


set_model(ServedPolicy())
