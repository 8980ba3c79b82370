#include <yaml-cpp/emitter.h>

#include "io/formats/yaml/lookalikes.h"
#include "io/formats/yaml/setting.h"
#include "io/formats/yaml/yaml.h"

namespace tutti {
namespace {

// Whether every YAML reader takes it for text without quotes.
bool is_plain_word(const std::string& text) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '/'; };
  const auto is_harmless = [&](char c) {
    return is_letter(c) || (c >= '0' && c <= '9') || c == '_' || c == '.' || c == '-';
  };
  return text.size() > 1 && is_letter(text[0]) && std::ranges::all_of(text, is_harmless) && !parse_boolean(text) &&
         text != "null" && text != "Null" && text != "NULL";
}

bool fits_on_a_line(const Value& value) {
  return std::ranges::all_of(
      value.children, [](const Value& child) { return child.kind != Value::Kind::map && fits_on_a_line(child); });
}

// A key without a value says nothing, unless it is all that an item of a list has, as in `- relu:`.
void emit(YAML::Emitter& out, const Value& value, bool is_item = false) {
  if (value.kind == Value::Kind::scalar) {
    if (value.is_text ? !is_plain_word(value.text) : bool{misplaced_lookalike(value.text)}) out << YAML::DoubleQuoted;
    out << value.text;
    return;
  }
  const bool is_map = value.kind == Value::Kind::map;
  out << (fits_on_a_line(value) ? YAML::Flow : YAML::Block) << (is_map ? YAML::BeginMap : YAML::BeginSeq);
  const bool is_lone_key = is_item && is_map && value.children.size() == 1;
  for (const Value& child : value.children) {
    if (child.kind == Value::Kind::null && !is_lone_key) continue;
    if (is_map)
      out << YAML::Key << (misplaced_lookalike(child.key) ? YAML::DoubleQuoted : YAML::Auto) << child.key
          << YAML::Value;
    if (child.kind == Value::Kind::null) {
      out << YAML::Null;
    } else {
      emit(out, child, !is_map);
    }
  }
  out << (is_map ? YAML::EndMap : YAML::EndSeq);
}

}  // namespace

std::string to_yaml(const Value& value) {
  YAML::Emitter out;
  emit(out, value);
  return std::string(out.c_str()) + "\n";
}

}  // namespace tutti
