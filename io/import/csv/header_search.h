#pragma once

#include <string>
#include <vector>

#include "io/import/csv/sample.h"

namespace tutti::io {

// Tells the header from a title above it and from the data below it. Null for a table without one; rejects a row that
// may be either. `names` are those that the user calls columns by.
const CsvRow* find_header(const std::string& path, const CsvSample& sample, const std::vector<std::string>& names);

// Whether a header lacks a cell for the first column, because that names the rows, as in R's write.table.
// `is_sure` if the row is known to be the header.
bool leaves_out_row_names(const CsvSample& sample, const CsvRow& header, bool is_sure);

}  // namespace tutti::io
