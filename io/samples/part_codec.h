#pragma once

#include <string>
#include <vector>

#include "io/samples/source.h"

// Parts as bytes, for the ranks of one node to exchange.
namespace tutti::io {

// For each field.
using PartLists = std::vector<std::vector<Part>>;

std::string encode_parts(PartLists lists);
PartLists decode_parts(std::string_view bytes);

}  // namespace tutti::io
