#include "trainer/model/layers/kinds.h"

namespace tutti {

LayerKinds embedding_layers() { return {}; }

}  // namespace tutti
