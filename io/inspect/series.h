#pragma once

#include <optional>
#include <string>

#include "io/inspect/catalog.h"

// Proposals for variables over time.
namespace tutti::io {

// The `data:` section of a forecast, if the file holds series at even steps and nothing that is called a target.
std::optional<std::string> forecast_section(const std::string& path, const Catalog& catalog);

// The lines `train` and `validation` that hold out the last dates, if the dataset has dates along the axis.
std::optional<std::string> split_by_date(const std::string& path, const Catalog& catalog, const DatasetEntry& dataset,
                                         std::size_t axis);

}  // namespace tutti::io
