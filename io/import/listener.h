#pragma once

#include <string>
#include <string_view>

namespace tutti::io {

// The person who watches an import.
class ImportListener {
 public:
  virtual ~ImportListener() = default;

  virtual void on_progress(std::string_view stage, double fraction) = 0;

  // A guess that was made, or something that was left out.
  virtual void on_note(const std::string& text) = 0;
};

}  // namespace tutti::io
