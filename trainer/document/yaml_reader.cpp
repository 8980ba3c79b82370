#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <array>
#include <fstream>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include "io/files/file.h"
#include "runtime/base/error.h"
#include "trainer/document/yaml.h"

namespace tutti {
namespace {

constexpr std::size_t kLargestFile = std::size_t{16} << 20U;
constexpr std::size_t kDeepestNesting = 100;
constexpr std::size_t kMostValues = 1'000'000;

using Locate = std::function<std::string(const YAML::Mark&)>;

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
  explicit TreeBuilder(Locate locate) : locate_(std::move(locate)) {}

  Value take_root() { return std::exchange(root_, {}); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add(start(Value::Kind::null, mark), anchor); }

  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& text) override {
    Value value = start(Value::Kind::scalar, mark);
    value.text = text;
    add(std::move(value), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto anchored = anchors_.find(anchor);
    if (anchored == anchors_.end()) reject("{}: an alias cannot stand inside its own anchor", locate_(mark));
    count_tree(anchored->second, open_.size(), mark);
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

  void count_value(std::size_t depth, const YAML::Mark& mark) {
    if (depth > kDeepestNesting) reject("{}: nested more than {} levels deep", locate_(mark), kDeepestNesting);
    if (++values_ > kMostValues) reject("{}: more than a million values, with aliases expanded", locate_(mark));
  }

  void count_tree(const Value& value, std::size_t depth, const YAML::Mark& mark) {
    count_value(depth, mark);
    for (const Value& child : value.children) count_tree(child, depth + 1, mark);
  }

  Value start(Value::Kind kind, const YAML::Mark& mark) {
    count_value(open_.size(), mark);
    return Value::empty(kind, locate_(mark));
  }

  void close() {
    OpenContainer container = std::move(open_.back());
    open_.pop_back();
    add(std::move(container.value), container.anchor);
  }

  void add(Value value, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = value;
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

  Locate locate_;
  Value root_;
  std::vector<OpenContainer> open_;
  std::map<YAML::anchor_t, Value> anchors_;
  std::size_t values_ = 0;
};

Value parse(const std::string& text, const Locate& locate) {
  std::istringstream stream(text);
  try {
    YAML::Parser parser(stream);
    TreeBuilder builder(locate);
    parser.HandleNextDocument(builder);
    Value root = builder.take_root();
    parser.HandleNextDocument(builder);
    if (const Value second = builder.take_root(); second.kind != Value::Kind::null) {
      reject("{}: a second YAML document starts here; check the indentation, or remove the '---'", second.where);
    }
    return root;
  } catch (const YAML::Exception& error) {
    reject("{}: not valid YAML: {}. Check the brackets and quotes, and indent with spaces", locate(error.mark),
           error.msg);
  }
}

}  // namespace

Value read_yaml_file(const std::string& path) {
  io::require_readable(path, "run file");
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 4096> block{}; file.read(block.data(), block.size()).gcount() > 0;) {
    text.append(block.data(), static_cast<std::size_t>(file.gcount()));
    if (text.starts_with("\x89HDF")) reject("'{}' is an HDF5 file; give the YAML run file that names it", path);
    if (text.size() > kLargestFile) reject("the run file '{}' is larger than the limit of 16 MiB", path);
  }
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');  // yaml-cpp knows only LF and CRLF
  Value root = parse(text, [&](const YAML::Mark& mark) { return fmt::format("{}:{}", path, mark.line + 1); });
  root.where = path;
  return root;
}

Value parse_yaml_value(const std::string& text, const std::string& where) {
  Value value = parse(text, [&](const YAML::Mark&) { return where; });
  value.where = where;
  return value;
}

}  // namespace tutti
