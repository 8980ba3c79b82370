#include "trainer/spec/schema.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "trainer/spec/key_survey.h"

namespace tutti {
namespace {

using Schema = nlohmann::ordered_json;

class SchemaWriter {
 public:
  [[nodiscard]] Schema whole() const {
    Schema schema{{"$schema", "http://json-schema.org/draft-07/schema#"},
                  {"title", "A run file of Tutti " TUTTI_VERSION},
                  {"type", "object"}};
    schema.update(of(""));
    for (const auto& [path, facts] : facts_) {
      if (!path.empty() && facts.layers_path == path) schema["definitions"]["layer"] = layer(path, facts);
    }
    return schema;
  }

 private:
  [[nodiscard]] Schema of(const std::string& path, const std::string& name) const { return of(path_below(path, name)); }

  [[nodiscard]] Schema of(const std::string& path) const {
    Schema schema = Schema::object();
    const auto found = facts_.find(path);
    if (found == facts_.end()) return schema;
    const KeyFacts& facts = found->second;
    if (!facts.layers_path.empty()) return {{"$ref", "#/definitions/layer"}};
    if (!facts.tried.empty()) schema["type"] = types(facts);
    describe_scalar(facts, schema);
    for (const std::string& key : facts.keys) schema["properties"][key] = of(path, key);
    if (facts.has_own_keys) {
      schema["additionalProperties"] = of(path, kAnyKey);
    } else if (facts.has_fixed_keys) {
      schema["additionalProperties"] = false;
    }
    if (Schema item = of(path, kAnyItem); !item.empty()) schema["items"] = std::move(item);
    return schema;
  }

  [[nodiscard]] Schema layer(const std::string& path, const KeyFacts& facts) const {
    Schema with_options{
        {"type", "object"}, {"minProperties", 1}, {"maxProperties", 1}, {"additionalProperties", false}};
    for (const std::string& kind : facts.choices) with_options["properties"][kind] = of(path, kind);
    return {{"anyOf", Schema::array({with_options, {{"enum", facts.choices}}})}};
  }

  // Readers take words such as `auto` and `10min` in place of numbers, and YAML's other scalars as text.
  static Schema types(const KeyFacts& facts) {
    const bool is_read_as_scalar =
        facts.takes_text || facts.takes_boolean || !facts.bounds.empty() || !facts.choices.empty();
    Schema types = Schema::array();
    if (facts.tolerated.contains(Value::Kind::map)) types.push_back("object");
    if (facts.tolerated.contains(Value::Kind::list)) types.push_back("array");
    if (is_read_as_scalar || facts.tolerated.contains(Value::Kind::scalar)) {
      const bool is_any = facts.takes_text || !is_read_as_scalar;
      if (is_any || !facts.bounds.empty()) types.push_back("number");
      if (is_any || facts.takes_boolean) types.push_back("boolean");
      types.push_back("string");
    }
    types.push_back("null");  // as if the key were absent
    return types;
  }

  static void describe_scalar(const KeyFacts& facts, Schema& schema) {
    if (facts.defaults.size() == 1 && *facts.defaults.begin() != "{}") {
      const std::string& text = *facts.defaults.begin();
      const Schema parsed = Schema::parse(text, nullptr, false);
      if (!parsed.is_discarded() || text.find_first_of("'[{") == std::string::npos) {
        schema["default"] = parsed.is_discarded() ? Schema(text) : parsed;
      }
    }
    // Bounds that differ depend on other keys.
    if (facts.bounds.size() == 1 && !facts.takes_text) {
      const Bounds& bounds = facts.bounds[0];
      if (std::isfinite(bounds.low)) schema[bounds.low_allowed ? "minimum" : "exclusiveMinimum"] = bounds.low;
      if (std::isfinite(bounds.high)) schema[bounds.high_allowed ? "maximum" : "exclusiveMaximum"] = bounds.high;
    }
    if (facts.choices.empty()) return;
    if (facts.tried.empty() || facts.takes_more_than_choices || facts.takes_boolean || !facts.bounds.empty()) {
      schema["examples"] = facts.choices;
    } else {
      schema["anyOf"] =
          Schema::array({{{"enum", facts.choices}}, {{"type", Schema::array({"object", "array", "null"})}}});
    }
  }

  std::map<std::string, KeyFacts> facts_ = survey_keys();
};

}  // namespace

std::string run_file_schema() { return SchemaWriter().whole().dump(1) + "\n"; }

}  // namespace tutti
