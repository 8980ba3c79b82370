#pragma once

#include <utility>

#include "io/formats/yaml/setting.h"

namespace tutti {

// What a reader has asked of a Setting.
struct Question {
  enum class Kind : std::uint8_t {
    keys,      // a map with only `names`
    own_keys,  // a map of the user's
    child,     // the key or item `text`, which may be absent
    fallback,  // the default of the key `names[0]` is `text`
    missing,   // the key `text` is required, and absent
    text,
    boolean,
    number,   // within `bounds`
    choice,   // of `names`, and it is `text`
    refusal,  // it is not what was asked for
  };

  Kind kind;
  std::string path;
  std::string text;
  std::vector<std::string> names;
  Bounds bounds;
};

// While it lives, it takes down this thread's questions, in their order.
class ReadingLog {
 public:
  ReadingLog() : outer_(std::exchange(current_, this)) {}
  ~ReadingLog() { current_ = outer_; }
  ReadingLog(const ReadingLog&) = delete;
  ReadingLog& operator=(const ReadingLog&) = delete;

  static void note(Question::Kind kind, const Setting& setting, const std::string& text = {},
                   const std::vector<std::string>& names = {}, const Bounds& bounds = kAnyNumber) {
    if (current_ != nullptr) current_->questions_.push_back({kind, setting.path(), text, names, bounds});
  }

  [[nodiscard]] const std::vector<Question>& questions() const { return questions_; }

 private:
  static inline thread_local ReadingLog* current_ = nullptr;

  ReadingLog* outer_;
  std::vector<Question> questions_;
};

}  // namespace tutti
