#include "io/formats/metrics/metrics_reader.h"

#include <charconv>
#include <limits>

namespace tutti {
namespace {

constexpr std::size_t kLongestLine = 1 << 20;  // a validation may have thousands of metrics

class Scanner {
 public:
  explicit Scanner(std::string_view text) : at_(text.data()), end_(at_ + text.size()) {}

  bool is_done() {
    while (at_ != end_ && (*at_ == ' ' || *at_ == '\t' || *at_ == '\r')) ++at_;
    return at_ == end_;
  }

  bool take(char wanted) {
    if (is_done() || *at_ != wanted) return false;
    ++at_;
    return true;
  }

  bool take_string(std::string_view& text) {
    if (!take('"')) return false;
    const char* const begin = at_;
    while (at_ != end_ && *at_ != '"') at_ += *at_ == '\\' && at_ + 1 != end_ ? 2 : 1;
    text = {begin, at_};
    return take('"');
  }

  bool take_value(std::string_view& text) {
    if (is_done()) return false;
    if (*at_ == '"') return take_string(text);
    const char* const begin = at_;
    if (*at_ == '{' || *at_ == '[') {
      skip_nested();
    } else {
      // In ASCII, all of a number's or a literal's characters but '+' lie between the comma and the braces.
      while (at_ != end_ && ((*at_ > ',' && *at_ < '{') || *at_ == '+')) ++at_;
    }
    text = {begin, at_};
    return at_ != begin;
  }

 private:
  void skip_nested() {
    int depth = 0;
    do {
      if (std::string_view ignored; take_string(ignored) || is_done()) continue;
      if (*at_ == '{' || *at_ == '[') ++depth;
      if (*at_ == '}' || *at_ == ']') --depth;
      ++at_;
    } while (depth > 0 && at_ != end_);
  }

  const char* at_;
  const char* end_;
};

}  // namespace

bool MetricsEvent::parse(std::string_view line) {
  line_ = line;
  fields_.clear();
  Scanner scanner(line);
  if (!scanner.take('{')) return false;
  do {
    auto& [key, value] = fields_.emplace_back();
    if (!scanner.take_string(key) || !scanner.take(':') || !scanner.take_value(value)) return false;
  } while (scanner.take(','));
  return scanner.take('}') && scanner.is_done();
}

std::string_view MetricsEvent::text(std::string_view key) const {
  for (const auto& [name, value] : fields_) {
    if (name.size() == key.size() && (key.empty() || name.front() == key.front()) && name == key) return value;
  }
  return {};
}

double MetricsEvent::number(std::string_view key) const {
  const std::string_view digits = text(key);
  double value = std::numeric_limits<double>::quiet_NaN();
  if (!digits.empty()) std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

std::int64_t MetricsEvent::count(std::string_view key) const {
  const double value = number(key);
  return value >= 0 && value <= 1e15 ? static_cast<std::int64_t>(value) : 0;
}

MetricsReader::MetricsReader(const std::filesystem::path& path)
    : line_(kLongestLine), file_(path, std::ios::binary | std::ios::ate) {
  size_ = std::max<std::int64_t>(file_.tellg(), 0);
  select(0, size_);
}

void MetricsReader::select(std::int64_t begin, std::int64_t end) {
  end_ = std::min(end, size_);
  position_ = std::max<std::int64_t>(begin - 1, 0);
  file_.clear();
  file_.seekg(position_);
  if (begin > 0) read_line();
}

const MetricsEvent* MetricsReader::next() {
  while (position_ < end_ && file_.good()) {
    if (event_.parse(read_line())) return &event_;
    if (!file_.eof()) ++damaged_lines_;
  }
  return nullptr;
}

// Empty for one that is too long, such as the zeros that a crash can leave.
std::string_view MetricsReader::read_line() {
  file_.getline(line_.data(), kLongestLine);
  position_ += file_.gcount();
  if (!file_.fail()) return {line_.data(), static_cast<std::size_t>(file_.gcount() - (file_.eof() ? 0 : 1))};
  if (file_.eof() || file_.bad()) return {};
  file_.clear();
  position_ += file_.ignore(std::numeric_limits<std::streamsize>::max(), '\n').gcount();
  return {};
}

}  // namespace tutti
