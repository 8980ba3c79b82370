#include "runtime/comm/recursive_exchange.h"

namespace tutti {

// Parts are equal if they can be, and otherwise start at cache lines. The first is the longest.
Range RecursiveExchange::parts(int first, int number) const {
  constexpr std::int64_t kValuesPerLine = 16;
  const std::int64_t block = count_ % members_ == 0 ? 1 : kValuesPerLine;
  const auto start = [&](int part) {
    return part / members_ * count_ + blocked_share_of(count_, block, part % members_, members_).begin;
  };
  return {start(first % members_), start(first % members_ + number)};
}

void RecursiveExchange::visit_level(int level, bool adds, const std::function<void(const Round&)>& visit) const {
  int held = members_;
  for (int above = 0; above < level; ++above) held = ceil_div(held, kRadix);
  const int kept = ceil_div(held, kRadix);
  const int partners = ceil_div(held, kept) - 1;
  const std::int64_t longest = kept * parts(0, 1).size();
  const std::int64_t slot = std::min(longest, room_ / partners);

  std::array<Swap, kRadix - 1> swaps;
  for (std::int64_t done = 0; done < longest; done += slot) {
    for (int index = 0; index < partners; ++index) {
      const int distance = (index + 1) * kept;
      const auto piece = [&](int first) {
        const Range whole = parts(first, std::min(kept, held - distance));
        return Range{std::min(whole.begin + done, whole.end), std::min(whole.begin + done + slot, whole.end)};
      };
      const int ahead = (member_ + distance) % members_;
      const int behind = (member_ + members_ - distance) % members_;
      swaps.at(index) =
          adds ? Swap{ahead, piece(ahead), behind, piece(member_)} : Swap{behind, piece(member_), ahead, piece(ahead)};
    }
    visit({std::span(swaps).first(partners), slot, adds});
  }
}

}  // namespace tutti
