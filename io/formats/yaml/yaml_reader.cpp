#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include "io/files/file.h"
#include "io/formats/yaml/lookalikes.h"
#include "io/formats/yaml/yaml.h"
#include "runtime/base/error.h"

namespace tutti {
namespace {

constexpr std::size_t kLargestFile = std::size_t{16} << 20U;
constexpr std::size_t kDeepestNesting = 100;
constexpr std::size_t kMostValues = 1'000'000;
constexpr std::size_t kMostCopiedBytes = std::size_t{64} << 20U;
constexpr std::size_t kAnySize = std::numeric_limits<std::size_t>::max();

using Locate = std::function<std::string(const YAML::Mark&)>;

// The place of the first line, from `mark` on, that holds the character: a value may take several.
YAML::Mark find_from(const std::string& text, YAML::Mark mark, const Lookalike& lookalike) {
  std::istringstream lines(text);
  std::string line;
  for (int number = 0; std::getline(lines, line); ++number) {
    if (number < mark.line || line.find(lookalike.bytes) == std::string::npos) continue;
    mark.line = number;
    break;
  }
  return mark;
}

// What may have caused a syntax error, which often shows only lines later.
std::string suspect_before(const std::string& text, const YAML::Mark& error, const Locate& locate) {
  if (text.find('\0') != std::string::npos) return "";  // UTF-16
  std::istringstream lines(text.substr(text.starts_with("\uFEFF") ? 3 : 0));
  YAML::Mark mark;
  for (std::string line; mark.line <= error.line && std::getline(lines, line); ++mark.line) {
    if (line.ends_with('\r')) line.pop_back();
    if (const Lookalike lookalike = first_lookalike(line.substr(0, line.find('#')))) {
      return fmt::format(". {} holds {}", locate(mark), lookalike.name);
    }
  }
  return "";
}

// A map's own keys win over those that `<<` brings, and earlier merges over later ones.
void finish_map(Value& map) {
  std::set<std::string> keys;
  for (const Value& child : map.children) {
    if (!keys.insert(child.key).second) reject("{}: the key '{}' is given twice; remove one", child.where, child.key);
  }
  Value* merge = map.find("<<");
  if (merge == nullptr) return;
  std::list<Value> sources = merge->kind == Value::Kind::list ? merge->children : std::list{*merge};
  map.erase("<<");
  for (Value& source : sources) {
    if (source.kind != Value::Kind::map) reject("{}: '<<' takes a map, or a list of maps", source.where);
    for (Value& child : source.children) {
      if (keys.insert(child.key).second) map.children.push_back(std::move(child));
    }
  }
}

// Builds from events, not from yaml-cpp's nodes, to keep the limits while aliases expand.
class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(const std::string& source, Locate locate, std::size_t most_values)
      : source_(source), locate_(std::move(locate)), most_values_(most_values) {}

  Value take_root() { return std::exchange(root_, {}); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add(start(Value::Kind::null, mark), anchor); }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    if (const Lookalike lookalike = tag == "?" ? misplaced_lookalike(text) : Lookalike{}) {
      reject(
          "{}: holds {}, as text from a web page or a word processor often does. Type the line again with plain "
          "spaces and quotes; if the character is part of a name, put the name in straight quotes",
          locate_(find_from(source_, mark, lookalike)), lookalike.name);
    }
    Value value = start(Value::Kind::scalar, mark);
    value.text = text;
    add(std::move(value), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto anchored = anchors_.find(anchor);
    if (anchored == anchors_.end()) reject("{}: an alias cannot stand inside its own anchor", locate_(mark));
    count_copy(anchored->second, open_.size(), locate_(mark));
    add(anchored->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({start(Value::Kind::list, mark), anchor, {}});
  }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({start(Value::Kind::map, mark), anchor, {}});
  }

  void OnSequenceEnd() override { close(); }

  void OnMapEnd() override {
    finish_map(open_.back().value);
    close();
  }

 private:
  struct OpenContainer {
    Value value;
    YAML::anchor_t anchor;
    std::optional<Value> key;
  };

  void count_value(std::size_t depth, const std::string& where) {
    if (depth > kDeepestNesting) reject("{}: nested more than {} levels deep", where, kDeepestNesting);
    if (++values_ > most_values_) reject("{}: more than a million values, with aliases expanded", where);
  }

  // Copies are limited in any text, since its size does not bound them.
  void count_copy(const Value& value, std::size_t depth, const std::string& where) {
    count_value(depth, where);
    copied_bytes_ += value.key.size() + value.text.size();
    if (++copies_ > kMostValues) reject("{}: more than a million values, with aliases expanded", where);
    if (copied_bytes_ > kMostCopiedBytes) reject("{}: anchors and aliases expand to more than 64 MiB of text", where);
    for (const Value& child : value.children) count_copy(child, depth + 1, where);
  }

  Value start(Value::Kind kind, const YAML::Mark& mark) {
    Value value = Value::empty(kind, locate_(mark));
    count_value(open_.size(), value.where);
    return value;
  }

  void close() {
    OpenContainer container = std::move(open_.back());
    open_.pop_back();
    add(std::move(container.value), container.anchor);
  }

  void add(Value value, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      count_copy(value, open_.size(), value.where);
      anchors_[anchor] = value;
    }
    if (open_.empty()) {
      root_ = std::move(value);
      return;
    }
    OpenContainer& parent = open_.back();
    if (parent.value.kind == Value::Kind::map) {
      if (!parent.key) {
        if (value.kind != Value::Kind::scalar) reject("{}: expected a key here", value.where);
        parent.key = std::move(value);
        return;
      }
      value.key = parent.key->text;
      value.where = parent.key->where;
      parent.key.reset();
    }
    parent.value.children.push_back(std::move(value));
  }

  const std::string& source_;
  Locate locate_;
  std::size_t most_values_;
  Value root_;
  std::vector<OpenContainer> open_;
  std::map<YAML::anchor_t, Value> anchors_;
  std::size_t values_ = 0;
  std::size_t copies_ = 0;
  std::size_t copied_bytes_ = 0;
};

Value parse(const std::string& text, const Locate& locate, std::size_t most_values) {
  std::istringstream stream(text);
  try {
    YAML::Parser parser(stream);
    TreeBuilder builder(text, locate, most_values);
    parser.HandleNextDocument(builder);
    Value root = builder.take_root();
    parser.HandleNextDocument(builder);
    if (const Value second = builder.take_root(); second.kind != Value::Kind::null) {
      reject("{}: a second YAML document starts here; check the indentation, or remove the '---'", second.where);
    }
    return root;
  } catch (const YAML::Exception& error) {
    reject("{}: not valid YAML: {}. Check the brackets and quotes, and indent with spaces{}", locate(error.mark),
           error.msg, suspect_before(text, error.mark, locate));
  }
}

}  // namespace

Value read_yaml_file(const std::string& path) {
  io::require_readable(path, "run file");
  const bool is_record = std::filesystem::path(path).filename() == "run.yaml" && std::filesystem::is_regular_file(path);
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 4096> block{}; file.read(block.data(), block.size()).gcount() > 0;) {
    text.append(block.data(), static_cast<std::size_t>(file.gcount()));
    if (text.starts_with("\x89HDF")) reject("'{}' is an HDF5 file; give the YAML run file that names it", path);
    if (!is_record && text.size() > kLargestFile) {
      reject("the run file '{}' is larger than the limit of 16 MiB. If training wrote it, keep its name, run.yaml",
             path);
    }
  }
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');  // yaml-cpp knows only LF and CRLF
  Value root = parse(
      text, [&](const YAML::Mark& mark) { return fmt::format("{}:{}", path, mark.line + 1); },
      is_record ? kAnySize : kMostValues);
  root.where = path;
  return root;
}

Value parse_yaml_value(const std::string& text, const std::string& where) {
  Value value = parse(
      text, [&](const YAML::Mark&) { return where; }, kAnySize);
  value.where = where;
  return value;
}

}  // namespace tutti
