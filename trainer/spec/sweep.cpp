#include "trainer/spec/sweep.h"

#include <cctype>

#include "io/formats/yaml/yaml.h"
#include "runtime/base/error.h"
#include "trainer/spec/overrides.h"
#include "trainer/spec/run_spec.h"

namespace tutti {
namespace {

constexpr std::size_t kMostSweptRuns = 1000;  // Slurm's default MaxArraySize allows no more
constexpr std::size_t kLongestFolderName = 100;

struct Variation {
  std::string key;
  std::vector<std::string> values;  // as YAML
};

Variation read_variation(const std::string& argument) {
  const std::string where = "--vary " + argument;
  const std::size_t equals = argument.find('=');
  if (equals == std::string::npos || equals == 0) reject("{}: write KEY=A,B, as in optimizer.lr=0.1,0.01", where);
  Variation variation{argument.substr(0, equals), {}};
  if (variation.key == "output") reject("{}: each run gets a folder of its own under `output` anyway", where);
  for (const Value& value : parse_yaml_value("[" + argument.substr(equals + 1) + "]", where).children) {
    std::string text = value.kind == Value::Kind::null ? "null\n" : to_yaml(value);
    text.pop_back();
    if (std::ranges::count(variation.values, text) > 0) reject("{}: '{}' is there twice", where, text);
    variation.values.push_back(text);
  }
  if (variation.values.size() < 2) reject("{}: give two values or more, with commas between and no brackets", where);
  return variation;
}

// Whether setting one key would replace the other.
bool keys_overlap(const std::string& first, const std::string& second) {
  return (first + ".").starts_with(second + ".") || (second + ".").starts_with(first + ".");
}

// "lr=0.1", with nothing in it that a shell or a file system minds.
std::string folder_word(const std::string& key, const std::string& value) {
  std::string word = key.substr(key.rfind('.') + 1) + "=";
  for (const char letter : value) {
    if (std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '.' || letter == '-') {
      word += letter;
    } else if (word.back() != '_' && word.back() != '=') {
      word += '_';
    }
  }
  std::ranges::replace(word, '/', '_');
  return word.substr(0, word.find_last_not_of('_') + 1);
}

}  // namespace

Sweep plan_sweep(const std::string& path, const std::vector<std::string>& overrides,
                 const std::vector<std::string>& variations) {
  std::vector<Variation> grid;
  std::size_t count = 1;
  for (const std::string& argument : variations) {
    Variation next = read_variation(argument);
    for (const Variation& earlier : grid) {
      if (keys_overlap(earlier.key, next.key)) reject("--vary names both {} and {}. Keep one", earlier.key, next.key);
    }
    count *= next.values.size();
    if (count > kMostSweptRuns) reject("a sweep has at most {} runs. Vary fewer values", kMostSweptRuns);
    grid.push_back(std::move(next));
  }
  Value shared = read_yaml_file(path);
  for (const std::string& assignment : overrides) apply_override(shared, assignment);

  Sweep sweep;
  for (std::size_t index = 0; index < count; ++index) {
    Value document = shared;
    std::string name = std::to_string(index);
    for (std::size_t period = count; const auto& [key, values] : grid) {
      period /= values.size();
      const std::string& value = values[index / period % values.size()];
      apply_override(document, fmt::format("{}={}", key, value));
      name += "-" + folder_word(key, value);
    }
    sweep.folder = read_run_spec(document, {}).output;
    const std::filesystem::path output = sweep.folder / name.substr(0, kLongestFolderName);
    apply_override(document, "output=text");
    document.find("output")->text = output;
    document.find("output")->is_text = true;
    sweep.runs.push_back({output, to_yaml(document)});
  }
  return sweep;
}

}  // namespace tutti
