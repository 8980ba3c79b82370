#include "io/import/classes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "io/files/file_list.h"
#include "io/files/unicode.h"
#include "io/import/number.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

constexpr std::size_t kMostLabels = std::size_t{1} << 20U;
constexpr int kLargestOwnNumber = 65'535;
constexpr std::size_t kMostListed = 12;

std::optional<int> small_whole_number(std::string_view label) {
  const std::optional<double> point = parse_number(label, '.');
  const std::optional<double> comma = parse_number(label, ',');
  const std::optional<double> value = point && label.find(',') == std::string_view::npos ? point : comma;
  if (!value || std::abs(*value) > kLargestOwnNumber || *value != std::trunc(*value)) return std::nullopt;
  return static_cast<int>(*value);
}

// What is left of a name when case, width, blanks and a closing period are ignored.
std::string gist_of(std::string_view name) {
  std::string gist = folded(name);
  std::erase_if(gist, [](char c) { return c == ' ' || c == '_'; });
  if (gist.ends_with('.')) gist.pop_back();
  return gist;
}

// The same for 3 and 3.0, and for both ways to write an accent.
std::string class_name(std::string_view label) {
  const std::optional<int> number = small_whole_number(label);
  return number ? std::to_string(*number) : composed(label);
}

}  // namespace

std::vector<std::string> lookalikes_among(const std::vector<std::string>& names) {
  std::map<std::string, std::string> gists;
  std::vector<std::string> alike;
  for (const std::string& name : names) {
    const auto [first, is_new] = gists.emplace(gist_of(name), name);
    if (!is_new) alike.insert(alike.end(), {first->second, name});
  }
  return alike;
}

Classes::Classes(Import& import) : import_(import) {
  if (import.like()) known_ = import.like()->texts("classes");
  for (const std::string& name : known_) classes_[name];
}

void Classes::count(std::string_view label, std::int64_t samples, const std::function<std::string()>& where) {
  auto spelling = spelled_.find(label);
  if (spelling == spelled_.end()) {
    const std::string name = class_name(label);
    if (import_.like() && !classes_.contains(name)) {
      if (samples == 0) return;
      reject("{}: the class {} is not in --like '{}', which has {}. Correct it, or add it to the training data",
             where(), excerpt(label), import_.like()->path(), known_.empty() ? "no classes" : some_of(known_));
    }
    if (spelled_.size() == kMostLabels) {
      reject("{}: more than {} classes, the limit. Check that these are labels", where(), format_count(kMostLabels));
    }
    spelling = spelled_.emplace(label, &classes_[name]).first;
  }
  spelling->second->samples += samples;
}

std::vector<std::string> Classes::names_in_order() const {
  if (!known_.empty()) return known_;
  std::vector<std::string> names;
  std::vector<int> numbers;
  for (const auto& [name, unused] : classes_) {
    names.push_back(name);
    if (const std::optional<int> number = small_whole_number(name)) numbers.push_back(*number);
  }
  if (numbers.size() < names.size() || numbers.empty()) {
    std::ranges::sort(names, naturally_before);
    return names;
  }
  std::ranges::sort(numbers);
  names.clear();
  if (numbers[0] < 0) {
    for (const int number : numbers) names.push_back(std::to_string(number));
  } else {
    for (int number = 0; number <= numbers.back(); ++number) names.push_back(std::to_string(number));
  }
  return names;
}

void Classes::note_likely_mistakes() const {
  std::vector<std::string> names;
  std::vector<std::string> words;
  std::int64_t samples = 0;
  for (const auto& [name, each] : classes_) {
    samples += each.samples;
    names.push_back(name);
    if (!is_number(name)) words.push_back(name);
    if (each.samples == 1 && (gist_of(name) == "total" || gist_of(name) == "sum")) {
      import_.note(fmt::format("the class {} has one sample; if that is a row of sums, remove it", excerpt(name)));
    }
  }
  const std::vector<std::string> alike = lookalikes_among(names);
  if (!alike.empty()) import_.note("these classes differ only in spelling, and stay apart: " + some_of(alike));
  if (!words.empty() && 2 * words.size() < classes_.size()) {
    import_.note("most labels are numbers, but not " + some_of(words) + "; so all count as names, in natural order");
  }
  if (samples >= 20 && 2 * std::ssize(classes_) > samples) {
    import_.note(fmt::format("{} classes for {} samples: a quantity to predict belongs under --target, not --label",
                             format_count(std::ssize(classes_)), format_count(samples)));
  }
}

void Classes::begin_labels(bool has_gaps) {
  if (known_.empty()) note_likely_mistakes();
  const std::vector<std::string> names = names_in_order();
  if (names.empty()) reject("no sample has a label. Check --label, or leave it out");
  std::vector<std::string> listed;
  for (std::size_t number = 0; number < names.size(); ++number) {
    Class& each = classes_[names[number]];
    each.number = static_cast<std::int32_t>(number);
    if (number < kMostListed) {
      listed.push_back(fmt::format("{} = {} ({})", number, excerpt(names[number]), format_count(each.samples)));
    }
  }
  if (names.size() > kMostListed) listed.emplace_back("...");
  import_.summarize(fmt::format("{} classes, with their samples: {}", format_count(std::ssize(names)), join(listed)));
  import_.writer().write_texts("classes", names);
  labels_ = &import_.add_dataset("labels", {}, has_gaps ? StoredType::of<float>() : StoredType::of<std::int32_t>());
}

void Classes::append_label(std::string_view label) {
  const auto spelling = spelled_.find(label);
  if (spelling == spelled_.end()) reject("the label {} is new: the input changed while it was read", excerpt(label));
  const std::int32_t number = spelling->second->number;
  if (labels_->type().kind == StoredType::Kind::floating_point)
    return labels_->append(std::array{static_cast<float>(number)});
  labels_->append(std::array{number});
}

void Classes::append_gap() {
  if (labels_->type().kind != StoredType::Kind::floating_point)
    reject("a label is gone: the input changed while it was read");
  labels_->append(std::array{std::numeric_limits<float>::quiet_NaN()});
}

}  // namespace tutti::io
