#include "io/checkpoint/run_record.h"

#include <fmt/core.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "io/checkpoint/run_files.h"
#include "io/files/lookup.h"
#include "io/files/unicode.h"

namespace tutti {
namespace {

using Json = nlohmann::ordered_json;

// A path need not be UTF-8, and JSON must.
std::string escaped(std::string_view path) {
  std::string text;
  while (!path.empty()) {
    const io::Character character = io::first_character(path);
    if (character.code == '%' || character.code == io::Character::kInvalid) {
      text += fmt::format("%{:02X}", static_cast<unsigned char>(path[0]));
    } else {
      text += path.substr(0, character.bytes);
    }
    path.remove_prefix(character.bytes);
  }
  return text;
}

std::string unescaped(const Json& json) {
  const auto& text = json.get_ref<const std::string&>();
  std::string path;
  for (std::size_t index = 0; index < text.size(); ++index) {
    auto byte = static_cast<unsigned char>(text[index]);
    if (byte == '%' && index + 2 < text.size()) {
      std::from_chars(&text[index + 1], &text[index + 3], byte, 16);
      index += 2;
    }
    path += static_cast<char>(byte);
  }
  return path;
}

Json json_of(const RecordedData& data, bool with_files) {
  Json json{{"entry", escaped(data.entry)}, {"files", Json::array()}, {"fields", Json::array()}};
  const bool is_one_list = std::ranges::adjacent_find(data.files, std::not_equal_to{}) == data.files.end();
  for (std::size_t field = 0; with_files && field < data.files.size(); ++field) {
    if (field > 0 && is_one_list) break;
    Json& list = json["files"].emplace_back(Json::array());
    for (const std::string& file : data.files[field]) list.push_back(escaped(file));
  }
  for (const io::FieldProbes& field : data.fields) {
    Json checksums = Json::array();
    for (const auto& [rows, checksum] : field.probes) checksums.push_back({rows.begin, rows.end, checksum});
    json["fields"].push_back({{"rows", field.rows}, {"checksums", checksums}});
  }
  return json;
}

std::optional<RecordedData> data_of(const Json& json) {
  RecordedData data;
  data.entry = unescaped(json.at("entry"));
  for (const Json& list : json.at("files")) {
    std::vector<std::string>& files = data.files.emplace_back();
    for (const Json& file : list) files.push_back(unescaped(file));
  }
  for (const Json& entry : json.at("fields")) {
    io::FieldProbes& field = data.fields.emplace_back();
    field.rows = entry.at("rows");
    for (const Json& probe : entry.at("checksums")) {
      const Range rows{probe.at(0), probe.at(1)};
      if (rows.begin < 0 || rows.end <= rows.begin || rows.end > field.rows) return std::nullopt;
      field.probes.push_back({rows, probe.at(2)});
    }
  }
  if (data.files.size() == 1) data.files.resize(data.fields.size(), std::vector(data.files.front()));
  return data.files.empty() || data.files.size() == data.fields.size() ? std::optional(data) : std::nullopt;
}

}  // namespace

std::string to_json(const RunRecord& record, bool with_files) {
  Json changes = Json::array();
  for (const auto& [iteration, change] : record.changes) {
    changes.push_back({{"iteration", iteration}, {"change", change}});
  }
  Json extra = Json::object();
  for (const auto& [name, data] : record.extra_validation) extra[escaped(name)] = json_of(data, with_files);
  const Json json{{"tutti", TUTTI_VERSION},
                  {"changes", changes},
                  {"directory", escaped(record.directory)},
                  {"slurm_job", record.slurm_job},
                  {"slurm_restarts", record.slurm_restarts},
                  {"model_copy", record.model_copy},
                  {"train", json_of(record.train, with_files)},
                  {"validation", json_of(record.validation, with_files)},
                  {"extra_validation", extra}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::optional<RunRecord> parse_record(const std::string& text) {
  try {
    const Json json = Json::parse(text);
    const std::optional<RecordedData> train = data_of(json.at("train"));
    const std::optional<RecordedData> validation = data_of(json.at("validation"));
    if (!train || !validation) return std::nullopt;
    RunRecord record{
        unescaped(json.at("directory")), *train, *validation, {}, json.at("slurm_job"), json.at("slurm_restarts"),
        json.value("model_copy", ""),    {}};
    const Json extra = json.value("extra_validation", Json::object());
    for (const auto& [name, entry] : extra.items()) {
      const std::optional<RecordedData> data = data_of(entry);
      if (!data) return std::nullopt;
      record.extra_validation[unescaped(name)] = *data;
    }
    for (const Json& entry : json.at("changes")) record.changes.push_back({entry.at("iteration"), entry.at("change")});
    return record;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::optional<RunRecord> read_record(const std::filesystem::path& output) {
  return parse_record(io::text_of(record_file(output)).value_or(""));
}

}  // namespace tutti
