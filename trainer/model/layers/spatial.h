#pragma once

#include "trainer/model/layers/kinds.h"

// Parts of spatial_layers, each in the file of its name.
namespace tutti {

LayerKinds channel_norm_layers();
LayerKinds shape_layers();

}  // namespace tutti
