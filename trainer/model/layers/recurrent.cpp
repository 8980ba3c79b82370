#include "trainer/model/layers/kinds.h"

namespace tutti {

LayerKinds recurrent_layers() { return {}; }

}  // namespace tutti
