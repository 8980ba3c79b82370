#include "trainer/spec/key_survey.h"

#include <array>
#include <deque>
#include <sstream>

#include "io/formats/yaml/reading_log.h"
#include "io/formats/yaml/yaml.h"
#include "trainer/spec/run_spec.h"

namespace tutti {
namespace {

using Asked = Question::Kind;

constexpr std::string_view kOwnName = "own_";  // how the names that a user would choose begin here
constexpr const char* kOddWord = "own_word";
constexpr int kMostRepairs = 6;

// Between them, they take each way of writing the parts that every run file has.
constexpr std::array kStartingPoints{
    R"({data: {train: {files: a, where: {own_a: 1}}, validation: {files: b, where: {own_a: 1}}, batch_size: 1,
               input: {dataset: a}, target: {dataset: b}},
        model: [relu], loss: {type: mse}, optimizer: {type: sgd}, train: {epochs: 1}})",
    R"({data: {train: a, validation: b, input: {dataset: a}, target: {dataset: b}, batch_size: 1}, model: [relu],
        losses: [{type: cross_entropy}, {type: dice, target: input}], optimizer: {type: sgd}, train: {epochs: 1}})",
    R"({data: {train: {own_a: a, own_b: b}, validation: {own_a: a, own_b: b}, batch_size_per_rank: 1,
               fields: {own_a: {dataset: a}, own_b: {dataset: b}}, sample_shapes: {own_a: [1]}},
        model: [relu], loss: {type: cross_entropy, target: own_b}, optimizer: {type: sgd}, train: {iterations: 1}})",
};
constexpr std::array kTrialValues{
    kOddWord, "1", "2", "0.5", "true", "[own_word]", "[relu]", "{}", "{own_key: own_word}"};

bool is_index(const std::string& name) { return name.find_first_not_of("0123456789") == std::string::npos; }

std::string general_path(const std::string& path) {
  std::string general;
  std::istringstream names(path);
  for (std::string name; std::getline(names, name, '.');) {
    general = path_below(general, is_index(name) ? kAnyItem : (name.starts_with(kOwnName) ? kAnyKey : name));
  }
  return general;
}

// Nothing if the way there leads through a short form.
std::optional<Value> with_value(Value document, const std::string& path, const std::string& yaml) {
  Value* place = &document;
  std::istringstream names(path);
  for (std::string name; std::getline(names, name, '.');) {
    if (is_index(name)) {
      if (place->kind != Value::Kind::list || std::stoul(name) >= place->children.size()) return std::nullopt;
      place = &*std::next(place->children.begin(), std::stol(name));
    } else {
      if (place->kind != Value::Kind::map) return std::nullopt;
      Value* entry = place->find(name);
      place = entry != nullptr ? entry : &place->children.emplace_back(Value::empty(Value::Kind::map, "", name));
    }
  }
  const std::string key = place->key;
  *place = parse_yaml_value(yaml, "");
  place->key = key;
  return document;
}

struct Reading {
  Value document;
  std::vector<Question> questions;
  bool is_valid = false;

  // The key for lack of which it failed.
  [[nodiscard]] std::string missing() const {
    const bool lacks_key = !is_valid && !questions.empty() && questions.back().kind == Asked::missing;
    return lacks_key ? path_below(questions.back().path, questions.back().text) : "";
  }
  [[nodiscard]] const Question* choice_on(const std::string& text) const {
    const auto found = std::ranges::find_if(
        questions, [&](const Question& each) { return each.kind == Asked::choice && each.text == text; });
    return found == questions.end() ? nullptr : &*found;
  }
};

class Survey {
 public:
  std::map<std::string, KeyFacts> run() {
    for (const char* start : kStartingPoints) {
      follow(read(parse_yaml_value(start, "")));
      for (; !open_.empty(); open_.pop_front()) try_values(open_.front().first, open_.front().second);
    }
    return std::move(facts_);
  }

 private:
  Reading read(Value document) {
    Reading reading{std::move(document), {}, false};
    const ReadingLog log;
    try {
      read_run_spec(reading.document, {});
      reading.is_valid = true;
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): most trials are meant to fail
    }
    reading.questions = log.questions();
    for (const Question& question : reading.questions) take(question);
    return reading;
  }

  void take(const Question& question) {
    if (question.kind == Asked::child) return;
    KeyFacts& facts = facts_[general_path(question.path)];
    if (question.kind == Asked::keys) {
      facts.has_fixed_keys = true;
      // Everywhere else, these two are the names of a run's fields.
      facts.has_own_keys |= question.path != "data" && std::ranges::count(question.names, "input") > 0 &&
                            std::ranges::count(question.names, "target") > 0;
      for (const std::string& name : question.names) {
        facts.has_own_keys |= name.starts_with(kOwnName);
        if (!name.starts_with(kOwnName)) facts.keys.insert(name);
      }
    }
    if (question.kind == Asked::fallback) {
      facts_[general_path(path_below(question.path, question.names[0]))].defaults.insert(question.text);
    }
    facts.has_own_keys |= question.kind == Asked::own_keys;
    facts.takes_text |= question.kind == Asked::text;
    facts.takes_boolean |= question.kind == Asked::boolean;
    const auto is_same = [&](const Bounds& other) {
      const Bounds& own = question.bounds;
      return std::tie(own.low, own.high, own.low_allowed, own.high_allowed) ==
             std::tie(other.low, other.high, other.low_allowed, other.high_allowed);
    };
    if (question.kind == Asked::number && std::ranges::none_of(facts.bounds, is_same)) {
      facts.bounds.push_back(question.bounds);
    }
    if (question.kind == Asked::choice) add_choices(facts, question);
  }

  static void add_choices(KeyFacts& facts, const Question& question) {
    for (const std::string& name : question.names) {
      if (!name.starts_with(kOwnName) && std::ranges::count(facts.choices, name) == 0) facts.choices.push_back(name);
    }
  }

  // Gives it the keys that it lacks, as far as that is easy, so that the reader gets to those behind them.
  Reading repaired(Reading reading) {
    for (int repair = 0; repair < kMostRepairs && !reading.missing().empty(); ++repair) {
      const std::string path = reading.missing();
      std::vector<std::string> values(kTrialValues.begin(), kTrialValues.end());
      for (std::size_t index = 0; index < values.size() && reading.missing() == path; ++index) {
        const std::optional<Value> document = with_value(reading.document, path, values[index]);
        if (!document) break;
        Reading next = read(*document);
        if (const Question* choice = index == 0 ? next.choice_on(kOddWord) : nullptr) values = {"", choice->names[0]};
        if (next.is_valid || !next.missing().empty()) reading = std::move(next);
      }
      if (reading.missing() == path) break;
    }
    return reading;
  }

  // Each place is tried where it is first asked for, and again in the first valid run file that asks for it.
  void follow(Reading first) {
    const Reading reading = repaired(std::move(first));
    for (const Question& question : reading.questions) {
      if (question.kind != Asked::child) continue;
      const std::string path = path_below(question.path, question.text);
      const std::string general = general_path(path);
      if (opened_.contains({general, true}) || opened_.contains({general, reading.is_valid})) continue;
      if (!with_value(reading.document, path, "{}")) continue;
      opened_.emplace(general, reading.is_valid);
      open_.emplace_back(reading.document, path);
    }
  }

  void try_values(const Value& start, const std::string& path) {
    const std::string general = general_path(path);
    KeyFacts& facts = facts_[general];
    std::vector<std::string> values(kTrialValues.begin(), kTrialValues.end());
    for (std::size_t index = 0; index < values.size(); ++index) {
      const std::string value = values[index];
      Reading reading = read(with_value(start, path, value).value_or(start));
      if (const Question* choice = index == 0 ? reading.choice_on(kOddWord) : nullptr) {
        add_choices(facts, *choice);  // under a short form, it is asked of another path
        const bool is_layer = !choice->path.starts_with(path);
        if (is_layer && layers_path_.empty()) layers_path_ = general;
        if (is_layer) facts.layers_path = layers_path_;
        if (is_layer && general != layers_path_) return;
        for (const std::string& name : choice->names) values.push_back(is_layer ? "{" + name + ": {}}" : name);
      }
      const Value::Kind kind = parse_yaml_value(value, "").kind;
      const Question& last = reading.questions.back();
      facts.tried.insert(kind);
      if (reading.is_valid || last.kind != Asked::refusal || last.path != path) facts.tolerated.insert(kind);
      facts.takes_more_than_choices |=
          reading.is_valid && kind == Value::Kind::scalar && reading.choice_on(value) == nullptr;
      follow(std::move(reading));
    }
  }

  std::map<std::string, KeyFacts> facts_;
  std::deque<std::pair<Value, std::string>> open_;  // a run file, and the path to try values at
  std::set<std::pair<std::string, bool>> opened_;   // and whether that was valid
  std::string layers_path_;
};

}  // namespace

std::map<std::string, KeyFacts> survey_keys() { return Survey().run(); }

}  // namespace tutti
