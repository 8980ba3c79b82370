#include "io/inspect/report.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "io/files/unicode.h"
#include "io/inspect/data_section.h"
#include "io/inspect/run_file_text.h"
#include "io/inspect/series.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

constexpr double kMiB = 1 << 20;

using Row = std::array<std::string, 5>;

std::string describe_values(const VariableEntry& variable) {
  const ValueSample& values = variable.values;
  if (values.count == 0) return values.is_all ? "" : "not read";
  std::vector<std::string> facts;
  if (!values.texts.empty()) facts.push_back(format_count(std::ssize(values.texts)) + " different");
  if (values.lowest <= values.highest) {
    const int digits = values.are_whole ? 15 : 6;
    facts.push_back(fmt::format("{:.{}g} to {:.{}g}", values.lowest, digits, values.highest, digits));
  }
  if (variable.is_ragged) facts.push_back(fmt::format("rows of up to {}", format_count(values.longest_row)));
  if (variable.packing.is_scaled()) facts.emplace_back("before unpacking");
  if (values.missing > 0) facts.push_back(format_count(values.missing) + " missing");
  if (values.infinite > 0) facts.push_back(format_count(values.infinite) + " infinite");
  return join(facts) + (values.is_all ? "" : fmt::format(" (in a sample of {})", format_count(values.count)));
}

std::string describe_shape(const VariableEntry& variable) {
  return variable.least.empty() ? to_string(variable.shape)
                                : to_string(variable.least) + " to " + to_string(variable.most);
}

std::optional<std::string> describe_dates(const std::optional<Clock>& clock) {
  if (!clock || !clock->calendar || clock->ticks.empty()) return std::nullopt;
  const Calendar calendar = *clock->calendar;
  const auto [first, last] = std::ranges::minmax(clock->ticks);
  const std::string span = fmt::format("{} to {}", format_instant(static_cast<Instant>(first), calendar),
                                       format_instant(static_cast<Instant>(last), calendar));
  return count_alike(calendar, Calendar::standard) ? span : fmt::format("{} ({})", span, name_of(calendar));
}

std::size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](char c) { return (static_cast<unsigned char>(c) & 0xC0U) != 0x80; });
}

std::string table_of(const Catalog& catalog) {
  std::vector<Row> rows{{"dataset", "shape", "type", "storage", "values"}};
  for (const DatasetEntry& dataset : catalog.datasets) {
    const std::string storage =
        printable(dataset.layout + (dataset.filters.empty() ? "" : ", " + join(dataset.filters)));
    const std::string axes = dataset.dimensions.empty() ? "" : printable(" (" + join(dataset.dimensions) + ")");
    const std::string times = dataset.groups > 0 ? format_count(dataset.groups) + " x " : "";
    const bool is_compound = !dataset.variables[0].member.empty();
    const std::string path = printable(dataset.full_path());
    if (is_compound) rows.push_back({path, times + to_string(dataset.shape), "compound", storage, ""});
    for (const VariableEntry& variable : dataset.variables) {
      rows.push_back({is_compound ? "  ." + printable(variable.member) : path,
                      fmt::format("{}{}{}", times, describe_shape(variable), axes), printable(variable.type),
                      is_compound ? "" : storage, describe_dates(dataset.clock).value_or(describe_values(variable))});
    }
  }
  constexpr std::size_t kWidestColumn = 60;
  std::array<std::size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::clamp(width_of(row[i]), widths[i], kWidestColumn);
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += row[i] + std::string(widths[i] - std::min(widths[i], width_of(row[i])) + 2, ' ');
    }
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

// Shuffling works on runs of samples that share their chunks, so those should be neither huge nor tiny.
std::string chunk_warning(const DatasetEntry& dataset, std::size_t axis, bool is_zarr) {
  if (dataset.chunk.empty() || dataset.groups > 0 || !dataset.problem.empty() || element_count(dataset.shape) == 0)
    return {};
  auto chunk_bytes = static_cast<double>(dataset.value_bytes);
  for (const std::int64_t extent : dataset.chunk) chunk_bytes *= static_cast<double>(extent);
  const double bytes = static_cast<double>(element_count(dataset.shape)) * static_cast<double>(dataset.value_bytes);
  const auto samples = static_cast<double>(dataset.shape[axis]);
  const std::int64_t rows = std::min(dataset.chunk[axis], dataset.shape[axis]);
  const double run_bytes = bytes / samples * static_cast<double>(rows);

  std::string cause;
  if (rows > 1 && (run_bytes > 64 * kMiB || (run_bytes > bytes / 4 && run_bytes > 4 * kMiB))) {
    cause =
        fmt::format("{} samples share their chunks, so one sample costs {} of reading, and shuffling needs much memory",
                    format_count(rows), format_bytes(static_cast<std::size_t>(std::min(run_bytes, 1e18))));
  } else if (chunk_bytes < 2048 && bytes / chunk_bytes > 10'000) {
    cause = fmt::format("a chunk holds only {}, so finding chunks takes longer than reading them",
                        format_bytes(static_cast<std::size_t>(chunk_bytes)));
  } else {
    return {};
  }
  Shape better = dataset.shape;
  better[axis] = static_cast<std::int64_t>(std::clamp(kMiB / 4 / (bytes / samples), 1.0, samples));
  return fmt::format("chunks of {} will be slow: {}. Store it with chunks of {}{}", to_string(dataset.chunk), cause,
                     to_string(better), is_zarr ? "" : ", as with h5repack -l DATASET:CHUNK=" + join(better, "x"));
}

std::size_t sample_axis_of(const DatasetEntry& dataset, const std::optional<Pairing>& pairing) {
  if (pairing && pairing->input.dataset == &dataset) return pairing->input.sample_axis.value_or(0);
  if (pairing && pairing->target && pairing->target->dataset == &dataset)
    return pairing->target->sample_axis.value_or(0);
  return 0;
}

std::string warnings_of(const Catalog& catalog, const std::optional<Pairing>& pairing, bool is_zarr) {
  const bool is_one_sample = pairing && !pairing->input.sample_axis;
  std::string text;
  for (const DatasetEntry& dataset : catalog.datasets) {
    const auto warn = [&](const std::string& warning) {
      if (!warning.empty()) text += printable(fmt::format("warning: '{}': {}", dataset.full_path(), warning)) + "\n";
    };
    warn(dataset.problem);
    if (dataset.has_holes)
      warn("some of it was never written. Training takes that for missing, and refuses it without 'fill'");
    if (!is_one_sample) warn(chunk_warning(dataset, sample_axis_of(dataset, pairing), is_zarr));
    if (std::ranges::any_of(dataset.variables, [](const VariableEntry& each) { return each.values.infinite > 0; })) {
      warn("it holds infinities, which training refuses");
    }
  }
  for (const std::string& remark : catalog.remarks) text += "note: " + printable(remark) + "\n";
  return text;
}

std::string section_of(const std::string& path, const Catalog& catalog, const std::optional<Pairing>& pairing) {
  return pairing ? data_section(path, catalog, *pairing) : "# No readable dataset of numbers could be the input.\n";
}

}  // namespace

std::string inspection_report(const std::string& path) {
  const Catalog catalog = read_catalog(path);
  const std::optional<std::string> forecast = forecast_section(path, catalog);
  const std::optional<Pairing> pairing = forecast ? std::nullopt : find_pairing(catalog);
  const bool is_zarr = std::filesystem::is_directory(path);
  const std::string size = is_zarr ? "a Zarr store" : format_bytes(std::filesystem::file_size(path));
  const std::string origin = catalog.importer.empty() ? "" : ", written by tutti import " + catalog.importer;
  const std::string warnings = warnings_of(catalog, pairing, is_zarr);
  return printable(fmt::format("{}: {}{}", path, size, origin)) + "\n\n" +
         (catalog.datasets.empty() ? "It has no datasets.\n" : table_of(catalog)) + "\n" + warnings +
         (warnings.empty() ? "" : "\n") +
         (forecast || pairing ? "# A guess from names, shapes and values. Check it.\n" : "") +
         (forecast ? *forecast : section_of(path, catalog, pairing));
}

std::string suggested_data_section(const std::string& path) {
  const Catalog catalog = read_catalog(path);
  return section_of(path, catalog, find_pairing(catalog));
}

std::string validation_key(const std::string& path) { return "  validation: " + as_yaml(path) + "\n"; }

}  // namespace tutti::io
