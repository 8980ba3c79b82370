#include "io/formats/zarr/json.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/files/lookup.h"
#include "io/formats/arrays/plain_file.h"
#include "runtime/base/text.h"

namespace tutti::io::zarr {
namespace {

constexpr std::size_t kLargestFile = std::size_t{256} << 20U;
constexpr int kDeepestNesting = 200;

std::string with_constants_quoted(std::string_view text) {
  std::string result;
  int depth = 0;
  for (bool is_quoted = false; !text.empty();) {
    std::size_t length = is_quoted && text[0] == '\\' ? 2 : 1;
    if (text[0] == '"') is_quoted = !is_quoted;
    if (!is_quoted) {
      depth += text[0] == '[' || text[0] == '{' ? 1 : text[0] == ']' || text[0] == '}' ? -1 : 0;
      if (depth > kDeepestNesting) throw Unreadable("it is nested too deeply");
      for (const std::string_view constant : {"NaN", "Infinity", "-Infinity"}) {
        if (text.starts_with(constant)) length = constant.size();
      }
    }
    const std::string_view quote = length > 2 ? "\"" : "";
    result.append(quote).append(text.substr(0, length)).append(quote);
    text.remove_prefix(std::min(length, text.size()));
  }
  return result;
}

}  // namespace

std::optional<Json> read_json(const std::filesystem::path& path) {
  const std::string name = path.filename();
  std::optional<std::string> text;
  try {
    text = text_of(path, kLargestFile);
  } catch (const SystemFailure& error) {
    throw Unreadable(error.what());
  }
  if (!text && is_there(path)) throw Unreadable(name + " is a folder, or a link to a file that is missing");
  if (!text) return std::nullopt;
  if (text->size() == kLargestFile) throw Unreadable(name + " takes more than " + format_bytes(kLargestFile));
  try {
    Json json = Json::parse(with_constants_quoted(*text));
    if (!json.is_object()) throw Unreadable(name + " is not a JSON object");
    return json;
  } catch (const Json::parse_error& error) {
    throw Unreadable(fmt::format("{} is not JSON, near byte {}", name, error.byte));
  }
}

const Json& entry(const Json& object, const char* key) {
  static const Json nothing;
  const auto found = object.find(key);
  return found == object.end() ? nothing : *found;
}

std::string name_in(const Json& extension) {
  if (extension.is_string()) return extension;
  const Json& name = entry(extension, extension.contains("id") ? "id" : "name");
  if (!name.is_string()) throw Unreadable("a codec, a type or a grid is missing, or has no name");
  return name;
}

const Json& settings_in(const Json& extension) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): every result is a part of the argument
  return extension.contains("id") ? extension : entry(extension, "configuration");
}

Shape shape_in(const Json& object, const char* key, std::int64_t least) {
  const Json& list = entry(object, key);
  const auto fits = [&](const Json& each) { return each.is_number_integer() && each.get<std::int64_t>() >= least; };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), fits)) {
    throw Unreadable(fmt::format("'{}' must be a list of whole numbers from {} on", key, least));
  }
  return list;
}

std::optional<double> number_in(const Json& value) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (value.is_number()) return value.get<double>();
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (value == "NaN") return std::nan("");
  if (value == "Infinity" || value == "-Infinity") return value == "Infinity" ? kInfinity : -kInfinity;
  return std::nullopt;
}

std::string from_base64(const std::string& text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::size_t bits = 0;
  unsigned count = 0;
  for (const char letter : text.substr(0, text.find('='))) {
    const std::size_t digit = kDigits.find(letter);
    if (digit == std::string_view::npos) throw Unreadable("a fill value is not in Base64");
    bits = bits << 6U | digit;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes.push_back(static_cast<char>(bits >> count));
  }
  return bytes;
}

Attribute attribute_from(const Json& value) {
  if (value.is_string() && !number_in(value)) return {Attribute::Kind::text, value, {}};
  if (value.is_boolean()) return {Attribute::Kind::text, value.dump(), {}};  // as for _Unsigned
  if (value.is_object() || value.size() > Attribute::kMostNumbers) return {};
  Attribute attribute{Attribute::Kind::integers, {}, {}};
  for (const Json& each : value) {
    const std::optional<double> number = number_in(each);
    if (!number) return {};
    if (!each.is_number_integer()) attribute.kind = Attribute::Kind::reals;
    attribute.numbers.push_back(*number);
  }
  return attribute;
}

}  // namespace tutti::io::zarr
