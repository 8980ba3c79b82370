#include "io/weights/model_file.h"

#include <zlib.h>

#include <cmath>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

#include "io/files/unicode.h"
#include "io/weights/safetensors.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/device/tensor_values.h"

namespace tutti::io {
namespace {

using nlohmann::json;

constexpr std::string_view kModelFileVersion = "1";
constexpr std::size_t kMostTensorAxes = 16;

[[noreturn]] void reject_model_file(const std::string& path, std::string_view cause) {
  reject("the model file '{}' is damaged: {}. Copy or capture it again", path, cause);
}

// Whatever `read` finds wrong is damage to the file.
template <class Read>
void read_or_reject(const std::string& path, Read read) {
  try {
    read();
  } catch (const json::exception& error) {
    reject_model_file(path, std::string_view(error.what()).substr(0, 200));
  } catch (const InputError& error) {
    reject_model_file(path, error.what());
  }
}

std::uint32_t crc_of(std::string_view text, std::uint32_t earlier = 0) {
  return static_cast<std::uint32_t>(crc32_z(earlier, reinterpret_cast<const Bytef*>(text.data()), text.size()));
}

void check_tensor(const ModelFile& model, SafetensorsReader& file, const std::string& name) {
  if (file.entries().contains(name) && model.checksums.contains(name) &&
      file.checksum(name) == model.checksums.at(name)) {
    return;
  }
  reject_model_file(model.path, fmt::format("its tensor '{}' is missing, or does not match its checksum", name));
}

template <class Enum>
Enum choice_in(const json& value, std::initializer_list<std::string_view> words) {
  const auto* const word = std::ranges::find(words, value.get<std::string>());
  if (word == words.end()) reject("it has the unknown word '{}'", value.get<std::string>());
  return static_cast<Enum>(word - words.begin());
}

ValueKind kind_in(const json& entry) { return choice_in<ValueKind>(entry.at("dtype"), {"float", "int", "bool"}); }

const json::array_t& list_in(const json& entry, const char* key) {
  static const json::array_t none;
  return entry.contains(key) ? entry.at(key).get_ref<const json::array_t&>() : none;
}

BatchFormula formula_in(const json& value) {
  if (value.is_boolean()) return {value.get<bool>() ? 1.0 : 0.0};
  if (!value.is_object()) return {value.get<double>()};
  const auto terms = value.at("n").get<std::array<double, 3>>();
  return {terms[0], terms[1], terms[2], value.value("power", 1.0)};
}

std::int64_t whole_in(const json& value) {
  if (!value.is_number_integer()) reject("it has something else where a whole number must be");
  return value.get<std::int64_t>();
}

std::size_t index_in(const json& value, std::size_t count) {
  if (!value.is_number_unsigned() || value.get<std::size_t>() >= count) reject("it refers to a node that is not there");
  return value.get<std::size_t>();
}

FileNode node_in(const json& entry, std::size_t earlier_nodes) {
  FileNode node{entry.at("op"), entry.value("module", ""), {}, kind_in(entry), {}, {}};
  for (const json& input : list_in(entry, "inputs")) node.inputs.push_back(index_in(input, earlier_nodes));
  for (const auto& [key, value] : entry.items()) {
    if (key == "op" || key == "module" || key == "dtype" || key == "inputs" || value.is_null()) continue;
    if (key == "value" && value.is_string()) {
      node.numbers[key] = {{std::array{INFINITY, -INFINITY, NAN}.at(choice_in<int>(value, {"inf", "-inf", "nan"}))}};
    } else if (value.is_string()) {
      node.texts[key] = value;
    } else if (value.is_array()) {
      std::ranges::transform(value, std::back_inserter(node.numbers[key]), formula_in);
    } else {
      node.numbers[key] = {formula_in(value)};
    }
  }
  return node;
}

// Names end up in logs, and as the names of datasets.
std::string name_in(const json& entry, std::size_t longest, std::set<std::string>& taken) {
  std::string name = entry.at("name");
  if (name.empty() || name.size() > longest || printable(name) != name || !taken.insert(name).second) {
    reject("the name '{}' is empty, too long, not printable, or used twice", name.substr(0, longest));
  }
  return name;
}

FileGraph graph_in(const json& graphs, const std::string& name) {
  constexpr std::size_t kLongestLossName = 64;
  constexpr std::size_t kLongestOutputName = 1024;
  const json& entry = graphs.at(name);
  FileGraph graph{
      name, {}, {}, {}, {}, entry.value("mixes_samples", false), entry.value("least_batch", std::int64_t{1})};
  for (const json& node : list_in(entry, "nodes")) graph.nodes.push_back(node_in(node, graph.nodes.size()));
  const auto node = [&](const json& item, const char* key) { return index_in(item.at(key), graph.nodes.size()); };
  std::set<std::string> names;
  for (const json& loss : list_in(entry, "losses")) {
    graph.losses.push_back({name_in(loss, kLongestLossName, names), node(loss, "sum"), node(loss, "count")});
  }
  names = {"."};
  for (const json& output : list_in(entry, "outputs")) {
    graph.outputs.push_back({name_in(output, kLongestOutputName, names), node(output, "node")});
    if (graph.outputs.back().name.find('/') != std::string::npos) reject("an output's name has a slash");
  }
  for (const json& update : list_in(entry, "updates"))
    graph.updates.push_back({update.at("state"), node(update, "node")});
  return graph;
}

void check_shape(const Shape& shape) {
  if (shape.size() > kMostTensorAxes || std::ranges::any_of(shape, [](std::int64_t length) { return length < 1; })) {
    reject("the shape {} is empty, or has over {} axes", to_string(shape), kMostTensorAxes);
  }
  element_count(shape);
}

void read_model_fields(const json& description, ModelFile& model) {
  constexpr std::size_t kLongestFieldName = 1024;
  constexpr std::int64_t kIntegers = std::int64_t{1} << 31U;
  std::set<std::string> names;
  for (const json& entry : list_in(description, "fields")) {
    ModelFile::Field field{name_in(entry, kLongestFieldName, names), kind_in(entry), {}, {}, {}};
    std::ranges::transform(entry.at("shape").get_ref<const json::array_t&>(), std::back_inserter(field.sample),
                           whole_in);
    check_shape(field.sample);
    const auto clamped = [=](const json& value) { return std::clamp(whole_in(value), -kIntegers, kIntegers); };
    if (entry.contains("range")) field.range = {clamped(entry["range"].at(0)), clamped(entry["range"].at(1))};
    if (entry.contains("ignored")) field.ignored = std::min(clamped(entry["ignored"]), kIntegers - 1);
    model.fields.push_back(std::move(field));
  }
  for (const json& name : list_in(description, "inputs")) {
    const auto next = model.fields.begin() + static_cast<std::ptrdiff_t>(model.input_count);
    const auto field = std::ranges::find(model.fields, name.get<std::string>(), &ModelFile::Field::name);
    if (field == model.fields.end()) reject("the input '{}' is none of its fields", name.get<std::string>());
    if (field < next) continue;  // the model takes it twice
    std::rotate(next, field, field + 1);
    ++model.input_count;
  }
  if (model.input_count == 0) reject("it has no input");
}

void read_model_state(const json& description, const SafetensorsReader& file, ModelFile& model) {
  std::set<std::string> names;
  for (const json& entry : list_in(description, "state")) {
    const std::string name = entry.at("name");
    if (!file.entries().contains(name)) reject("it lacks the tensor '{}'", name);
    file.check(name, true);
    const SafetensorsReader::Entry& stored = file.entries().at(name);
    check_shape(stored.shape);
    const bool is_plain = stored.dtype.find('F') != std::string::npos;
    model.state.push_back(
        {name,
         choice_in<ModelFile::StateKind>(entry.at("kind"), {"parameter", "table", "frozen", "statistic", "buffer"}),
         entry.value("aliases", std::vector<std::string>{}),
         stored.shape,
         {is_plain ? "" : stored.dtype, stored.shape.empty(), !entry.value("saved", true)}});
    std::vector<std::string> own = model.state.back().aliases;
    own.push_back(name);
    for (const std::string& each : own) {
      if (!names.insert(each).second || each == "__metadata__") reject("two tensors are called '{}'", each);
    }
  }
}

void read_description(const SafetensorsReader& file, ModelFile& model) {
  const auto text_of = [&](const std::string& key) -> const std::string& {
    if (!file.metadata().contains(key)) reject("it has no '{}'", key);
    return file.metadata().at(key);
  };
  std::uint32_t identity = crc_of(text_of("graph"));
  if (std::to_string(identity) != text_of("checksum")) reject("its graph does not match its checksum");
  const json description = json::parse(text_of("graph"));
  const json checksums = json::parse(text_of("tensor_checksums"));
  for (const auto& [name, sum] : checksums.items()) model.checksums[name] = static_cast<std::uint32_t>(whole_in(sum));
  read_model_fields(description, model);
  read_model_state(description, file, model);
  const json& graphs = description.at("graphs");
  model.train = graph_in(graphs, "train");
  model.predict = graph_in(graphs, "predict");
  if (model.has_loss()) model.evaluate = graph_in(graphs, "evaluate");
  if (model.has_loss() && graphs.contains("metrics")) model.metrics = graph_in(graphs, "metrics");
  if (model.predict.outputs.empty() || (!model.has_loss() && model.train.outputs.empty())) reject("it has no output");
  if (!std::ranges::equal(model.train.losses, model.evaluate.losses, {}, &FileGraph::Named::name,
                          &FileGraph::Named::name)) {
    reject("training and evaluation have different losses");
  }

  std::map<std::string, std::uint32_t> constants = model.checksums;
  for (const ModelFile::State& tensor : model.state) {
    using enum ModelFile::StateKind;
    if (tensor.kind != frozen && tensor.kind != buffer) constants.erase(tensor.name);
  }
  for (const auto& [name, checksum] : constants) identity = crc_of(std::to_string(checksum), identity);
  model.identity = fmt::format("crc{:08x}", identity);
}

}  // namespace

double BatchFormula::at(std::int64_t batch) const {
  const auto n = static_cast<double>(batch);
  return linear == 0 && square == 0 && power == 1 ? constant : std::pow(constant + (linear + square * n) * n, power);
}

const std::string& FileNode::text(std::string_view key) const {
  const auto found = texts.find(key);
  if (found == texts.end()) reject("it needs the text '{}'", key);
  return found->second;
}

double FileNode::real(std::string_view key, std::int64_t batch) const {
  const auto found = numbers.find(key);
  if (found == numbers.end() || found->second.size() != 1) reject("it needs the number '{}'", key);
  return found->second[0].at(batch);
}

Shape FileNode::integers(std::string_view key, std::int64_t least, std::int64_t batch) const {
  const auto found = numbers.find(key);
  if (found == numbers.end()) reject("it needs the numbers '{}'", key);
  Shape values;
  for (const BatchFormula& formula : found->second) {
    const double value = formula.at(batch);
    if (value != std::floor(value) || value < static_cast<double>(least) || value > kMaxElements) {
      reject("its '{}' has {}, where a whole number of at least {} must be", key, value, least);
    }
    values.push_back(static_cast<std::int64_t>(value));
  }
  return values;
}

std::int64_t FileNode::integer(std::string_view key, std::int64_t least, std::int64_t batch) const {
  std::ignore = real(key);
  return integers(key, least, batch)[0];
}

Shape FileNode::shape(std::int64_t batch) const {
  Shape lengths = integers("shape", 1, batch);
  check_shape(lengths);
  return lengths;
}

struct ModelFile::Constants {
  std::mutex mutex;
  SafetensorsReader file;  // open, so that a new capture under the same name changes nothing
  std::map<std::pair<std::string, DType>, std::weak_ptr<const std::vector<std::byte>>> held;

  explicit Constants(const std::string& path) : file(path, "model file") {}
};

std::shared_ptr<const ModelFile> ModelFile::read(const std::string& path) {
  auto model = std::make_shared<ModelFile>();
  model->path = path;
  model->constants_ = std::make_shared<Constants>(path);
  const SafetensorsReader& file = model->constants_->file;
  const auto version = file.metadata().find("tutti_model");
  if (version == file.metadata().end()) {
    reject("'{}' holds only weights, and no model. Write one with tutti.capture, and name weights as init.weights",
           path);
  }
  if (version->second != kModelFileVersion) {
    reject("the model file '{}' has format version {}, but this Tutti reads up to {}. Upgrade Tutti", path,
           version->second.substr(0, 20), kModelFileVersion);
  }
  read_or_reject(path, [&] { read_description(file, *model); });
  return model;
}

std::shared_ptr<const ModelFile> ModelFile::with_layers(const std::vector<std::string>& names) const {
  const auto& metadata = constants_->file.metadata();
  if (!metadata.contains("layers") || !metadata.contains("layers_checksum")) {
    reject("'{}' does not say what its modules return. Capture the model again, and put the new file in its place",
           path);
  }
  auto model = std::make_shared<ModelFile>(*this);
  FileGraph& graph = model->predict;
  std::vector<std::string> known;
  read_or_reject(path, [&] {
    const std::string& text = metadata.at("layers");
    if (std::to_string(crc_of(text)) != metadata.at("layers_checksum"))
      reject("its layers do not match their checksum");
    for (const json& layer : json::parse(text)) {
      known.push_back(layer.at("name"));
      if (std::ranges::count(names, known.back()) == 0) continue;
      std::size_t node = index_in(layer.at("node"), predict.nodes.size());
      for (const json& view : list_in(layer, "views")) {
        graph.nodes.push_back(node_in(view, 0));
        graph.nodes.back().inputs = {std::exchange(node, graph.nodes.size() - 1)};
      }
      graph.outputs.insert(graph.outputs.begin(), {known.back(), node});
    }
  });
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) > 0) continue;
    reject("no module '{}' of '{}' gives the prediction a tensor with the samples on its first axis. {}", name, path,
           known.empty() ? "Nor does any other" : fmt::format("Did you mean '{}'?", nearest(name, known)));
  }
  return model;
}

const ModelFile::Field* ModelFile::find_field(std::string_view name) const {
  const auto field = std::ranges::find(fields, name, &Field::name);
  return field == fields.end() ? nullptr : &*field;
}

void ModelFile::check_initial_weights() const {
  SafetensorsReader file(path, "model file");
  for (const State& tensor : state) check_tensor(*this, file, tensor.name);
}

std::shared_ptr<const std::vector<std::byte>> ModelFile::constant(const std::string& name, DType dtype) const {
  const std::scoped_lock lock(constants_->mutex);
  auto& held = constants_->held[{name, dtype}];
  if (auto bytes = held.lock()) return bytes;
  check_tensor(*this, constants_->file, name);
  auto bytes = std::make_shared<const std::vector<std::byte>>(stored_bytes(constants_->file.read(name), dtype));
  held = bytes;
  return bytes;
}

}  // namespace tutti::io
