#include "trainer/model/layers/kinds.h"

namespace tutti {

LayerKinds transformer_layers() { return {}; }

}  // namespace tutti
