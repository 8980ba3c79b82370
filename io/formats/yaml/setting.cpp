#include "io/formats/yaml/setting.h"

#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "io/formats/yaml/lookalikes.h"
#include "io/formats/yaml/reading_log.h"
#include "io/formats/yaml/yaml.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti {
namespace {

template <class T>
std::optional<T> parse_number(const Value& value) {
  if (value.kind != Value::Kind::scalar || value.text.starts_with('_')) return std::nullopt;
  std::string text = value.text.substr(value.text.starts_with('+') ? 1 : 0);
  std::erase(text, '_');
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// With a point before any exponent, without which YAML 1.1 readers see text.
std::string spell(double number) {
  std::string text = fmt::format("{}", number);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

std::string shortened(const std::string& text) {
  return text.size() > 80 ? fmt::format("{}...", text.substr(0, 77)) : text;
}

std::string hint_for_lookalike(const std::string& text) {
  const Lookalike lookalike = first_lookalike(text);
  return lookalike ? fmt::format(", which holds {}", lookalike.name) : "";
}

// In {lr: 0,001} and {lr:0.001}, a piece of the value turns up as a key.
std::string hint_for_key(const std::string& key) {
  if (key.find_first_of(":=") != std::string::npos) return " Write 'key: value', with a colon and a space.";
  if (!key.empty() && std::isdigit(static_cast<unsigned char>(key[0])) != 0) return " Write numbers without commas.";
  return "";
}

}  // namespace

std::optional<bool> parse_boolean(const std::string& text) {
  std::string word = text;
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

void Setting::complain(const std::string& complaint) const {
  reject("{}: {} {}", value_->where, path_.empty() ? "the run file" : path_, complaint);
}

void Setting::expected(const std::string& what) const {
  ReadingLog::note(Question::Kind::refusal, *this);
  const std::array<std::string, 4> found{
      "empty", "'" + shortened(value_->text) + "'" + hint_for_lookalike(value_->text), "a list", "a map"};
  complain(fmt::format("must be {}, but is {}", what, found.at(static_cast<std::size_t>(value_->kind))));
}

Setting Setting::child(Value& value, const std::string& name) const {
  return {value, path_.empty() ? name : path_ + "." + name};
}

void Setting::allow(const std::vector<std::string>& keys) const {
  ReadingLog::note(Question::Kind::keys, *this, {}, keys);
  if (value_->kind == Value::Kind::null) value_->kind = Value::Kind::map;
  if (value_->kind != Value::Kind::map) expected("a map with keys from {" + join(keys) + "}");
  for (const Value& entry : value_->children) {
    if (std::ranges::find(keys, entry.key) != keys.end()) continue;
    const std::string key = shortened(entry.key);
    reject("{}: unknown key '{}'{}{}.{} Did you mean '{}'? The keys here are: {}", entry.where, key,
           path_.empty() ? "" : " in " + path_, hint_for_lookalike(key), hint_for_key(key), nearest(key, keys),
           join(keys));
  }
}

std::optional<Setting> Setting::find(const std::string& key) const {
  ReadingLog::note(Question::Kind::child, *this, key);
  Value* entry = value_->find(key);
  return entry == nullptr || entry->kind == Value::Kind::null ? std::nullopt : std::optional(child(*entry, key));
}

Setting Setting::at(const std::string& key) const {
  Value* entry = value_->find(key);
  ReadingLog::note(Question::Kind::child, *this, key);
  if (entry != nullptr) return child(*entry, key);
  ReadingLog::note(Question::Kind::missing, *this, key);
  complain(fmt::format("needs the key '{}'; add it", key));
}

Setting Setting::get(const std::string& key, const std::string& default_yaml) const {
  ReadingLog::note(Question::Kind::fallback, *this, default_yaml, {key});
  if (const auto present = find(key)) return *present;
  value_->erase(key);
  Value& entry = value_->children.emplace_back(parse_yaml_value(default_yaml, value_->where));
  entry.key = key;
  return child(entry, key);
}

Setting Setting::one_of(const std::string& first, const std::string& second) const {
  if (find(first).has_value() == find(second).has_value()) {
    complain(fmt::format("needs exactly one of the keys '{}' and '{}'", first, second));
  }
  return at(find(first) ? first : second);
}

std::vector<Setting> Setting::items() const {
  if (value_->kind != Value::Kind::list) expected("a list");
  std::vector<Setting> items;
  for (Value& item : value_->children) items.push_back(child(item, std::to_string(items.size())));
  if (!items.empty()) ReadingLog::note(Question::Kind::child, *this, "0");
  return items;
}

std::vector<Setting> Setting::entries(const std::string& example) const {
  if (value_->kind != Value::Kind::map) complain("must be a map, as in " + example);
  ReadingLog::note(Question::Kind::own_keys, *this);
  std::vector<Setting> entries;
  for (Value& entry : value_->children) {
    ReadingLog::note(Question::Kind::child, *this, entry.key);
    entries.push_back(child(entry, entry.key));
  }
  return entries;
}

std::vector<Setting> Setting::one_or_more() const {
  if (value_->kind != Value::Kind::list) return {*this};
  if (value_->children.empty()) complain("is an empty list; give at least one value");
  return items();
}

std::string Setting::text() const {
  ReadingLog::note(Question::Kind::text, *this);
  if (value_->kind != Value::Kind::scalar || value_->text.empty() || value_->text.find('\0') != std::string::npos) {
    expected("a text");
  }
  value_->is_text = true;
  return value_->text;
}

std::vector<std::string> Setting::texts() const {
  std::vector<std::string> texts;
  for (const Setting& item : one_or_more()) texts.push_back(item.text());
  return texts;
}

bool Setting::boolean() const {
  ReadingLog::note(Question::Kind::boolean, *this);
  const std::optional<bool> truth = value_->kind == Value::Kind::scalar ? parse_boolean(value_->text) : std::nullopt;
  if (!truth) expected("true or false");
  value_->text = *truth ? "true" : "false";
  return *truth;
}

double Setting::number(const Bounds& bounds) const {
  ReadingLog::note(Question::Kind::number, *this, {}, {}, bounds);
  const double number = parse_number<double>(*value_).value_or(std::nan(""));
  const bool above = number > bounds.low || (bounds.low_allowed && number == bounds.low);
  const bool below = number < bounds.high || (bounds.high_allowed && number == bounds.high);
  if (!above || !below) expected(bounds.description);
  value_->text = spell(number);
  return number;
}

std::int64_t Setting::integer(std::int64_t least, std::int64_t most) const {
  // Other limits often follow from other keys.
  ReadingLog::note(Question::Kind::number, *this, {}, {},
                   {least == 0 || least == 1 ? static_cast<double>(least) : -kUnbounded, kUnbounded, true, false, ""});
  std::optional<std::int64_t> number = parse_number<std::int64_t>(*value_);
  // 1e6 is a whole number. 1.000 is not taken for one: it may mean a thousand.
  const std::optional<double> real = parse_number<double>(*value_);
  if (!number && real && *real == std::floor(*real) && std::abs(*real) < 0x1p53 && !value_->text.ends_with(".000")) {
    number = static_cast<std::int64_t>(*real);
  }
  if (!number || *number < least || *number > most) {
    const bool too_large = real && *real > static_cast<double>(most);
    expected(too_large ? fmt::format("at most {}", most) : fmt::format("a whole number of at least {}", least));
  }
  value_->text = std::to_string(*number);
  return *number;
}

std::size_t Setting::bytes() const {
  ReadingLog::note(Question::Kind::text, *this);
  // The unit is required: to some a bare 10 means bytes, and to others GiB.
  constexpr std::array<std::pair<std::string_view, double>, 9> kUnits{{{"KiB", 0x1p10},
                                                                       {"MiB", 0x1p20},
                                                                       {"GiB", 0x1p30},
                                                                       {"TiB", 0x1p40},
                                                                       {"kB", 1e3},
                                                                       {"MB", 1e6},
                                                                       {"GB", 1e9},
                                                                       {"TB", 1e12},
                                                                       {"B", 1}}};
  Value amount = *value_;
  std::erase(amount.text, ' ');
  for (const auto& [unit, factor] : kUnits) {
    if (!amount.text.ends_with(unit)) continue;
    amount.text.resize(amount.text.size() - unit.size());
    const double size = parse_number<double>(amount).value_or(0) * factor;
    if (size >= 1 && size < 0x1p60) return static_cast<std::size_t>(size);
    break;
  }
  expected("a size with its unit, such as 16MiB or 10GiB");
}

std::vector<double> Setting::numbers(const Bounds& bounds) const {
  std::vector<double> numbers;
  for (const Setting& item : one_or_more()) numbers.push_back(item.number(bounds));
  return numbers;
}

std::vector<std::int64_t> Setting::integers(std::int64_t least) const {
  std::vector<std::int64_t> numbers;
  for (const Setting& item : one_or_more()) numbers.push_back(item.integer(least));
  return numbers;
}

std::size_t Setting::index_in(const std::vector<std::string>& names) const {
  ReadingLog::note(Question::Kind::choice, *this, value_->text, names);
  if (value_->kind != Value::Kind::scalar) expected("one of " + join(names));
  const auto name = std::ranges::find(names, value_->text);
  if (name == names.end()) {
    const std::string given = shortened(value_->text);
    complain(fmt::format("cannot be '{}'{}. Did you mean '{}'? The choices are: {}", given, hint_for_lookalike(given),
                         nearest(given, names), join(names)));
  }
  return static_cast<std::size_t>(name - names.begin());
}

}  // namespace tutti
