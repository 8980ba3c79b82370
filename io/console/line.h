#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace tutti {

// A line of text that is built without allocating. What does not fit is cut off.
class Line {
 public:
  template <class... Args>
  Line& add(fmt::format_string<Args...> format, Args&&... args) {
    const std::size_t room = text_.size() - size_;
    size_ += std::min(room, fmt::format_to_n(text_.data() + size_, room, format, std::forward<Args>(args)...).size);
    return *this;
  }

  // "[#####...............] 25%"
  Line& add_bar(double fraction) {
    constexpr int kWidth = 20;
    const auto filled = static_cast<int>(fraction * kWidth);
    return add("[{0:#<{1}}{0:.<{2}}] {3}%", "", filled, kWidth - filled, static_cast<int>(100 * fraction));
  }

  [[nodiscard]] std::string_view view() const { return {text_.data(), size_}; }

 private:
  std::array<char, 4096> text_{};
  std::size_t size_ = 0;
};

}  // namespace tutti
