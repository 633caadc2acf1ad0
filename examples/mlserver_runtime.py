"""Serves one exported model.onnx in MLServer, with what `hospital-cl predict --server` needs to know of it."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read when the library loads.

import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse, Parameters

OUTPUTS = ["probabilities", "unfamiliarity"]


class HospitalModel(MLModel):
    async def load(self):
        self.session = onnxruntime.InferenceSession(self.settings.parameters.uri, providers=["CPUExecutionProvider"])
        return True

    async def metadata(self):
        metadata = await super().metadata()
        metadata.parameters = Parameters(**self.session.get_modelmeta().custom_metadata_map)
        return metadata

    async def predict(self, payload):
        arrays = self.session.run(OUTPUTS, {"hu": NumpyCodec.decode_input(payload.inputs[0])})
        outputs = [NumpyCodec.encode_output(name, array) for name, array in zip(OUTPUTS, arrays, strict=True)]
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)
