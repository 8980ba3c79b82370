#pragma once

#include <string>

#include "io/samples/file_survey.h"

// A survey's findings as bytes, for the ranks of one node to exchange.
namespace tutti::io {

std::string encode_findings(Findings findings);
Findings decode_findings(std::string_view bytes);

}  // namespace tutti::io
