#pragma once

#include <string>

#include "io/samples/file_survey.h"

// A survey's files and findings as bytes, for ranks to exchange.
namespace tutti::io {

std::string encode_files(std::vector<FileSet> sets);
std::vector<FileSet> decode_files(std::string_view bytes);

std::string encode_findings(Findings findings);
Findings decode_findings(std::string_view bytes);

}  // namespace tutti::io
