"""The exported model's file."""

import onnx
import onnx.compose

from hospital_cl.core.documents.serving import ModelMetadata
from hospital_cl.core.resize_graph import resize_graph
from hospital_cl.serving.repository import MODEL_NAME, as_strings


def model_file(network: onnx.ModelProto, metadata: ModelMetadata) -> bytes:
    """The network behind the resize, with the metadata inside."""
    resize = onnx.compose.add_prefix(
        resize_graph(metadata.store_size, metadata.input_type), "resize/", rename_inputs=False
    )
    model = onnx.compose.merge_models(
        resize, network, [("resize/resized", "resized")], name=MODEL_NAME, doc_string="", producer_name="hospital-cl"
    )
    # The quantiser imports operator sets that it does not use, and that older runtimes may not know.
    del model.opset_import[:]
    model.opset_import.extend(resize.opset_import)
    onnx.helper.set_model_props(model, as_strings(metadata))
    model.model_version = metadata.version
    content: bytes = model.SerializeToString()
    return content
