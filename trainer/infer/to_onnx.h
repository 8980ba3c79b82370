#pragma once

#include "io/formats/onnx/onnx_model.h"
#include "trainer/infer/inference_model.h"

namespace tutti {

// From raw values or ids to what `tutti predict` writes, in fp32. Rejects, by name, a layer that ONNX cannot express.
OnnxModel to_onnx(const InferenceModel& model);

}  // namespace tutti
