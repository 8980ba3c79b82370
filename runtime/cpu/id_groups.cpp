#include "runtime/cpu/id_groups.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "runtime/cpu/vectorize.h"
#include "runtime/math/random.h"

namespace tutti::cpu {
namespace {

constexpr unsigned kMostDigitBits = 12;

// Scattered, since popular ids are often neighbours, but in runs of 16, so that no two parts share a cache line.
int part_of(std::uint32_t id, int parts) {
  return static_cast<int>(std::uint64_t{math::mix32(id / 16)} * parts >> 32U);
}

std::int64_t count_before(std::span<const std::int32_t> ids, int part, int parts) {
  std::int64_t count = 0;
  vectorized([=, &count](auto) {
    count = std::ranges::count_if(ids, [=](std::int32_t id) { return (id < 0 ? parts : part_of(id, parts)) < part; });
  });
  return count;
}

}  // namespace

std::size_t IdGroups::workspace_bytes(std::int64_t ids, int threads) { return 2 * (ids + threads) * sizeof(Entry); }

IdGroups::IdGroups(std::span<const std::int32_t> ids, std::int64_t rows, std::byte* workspace, Owner owner)
    : entries_(reinterpret_cast<Entry*>(workspace)) {
  const int parts = owner.ranks * owner.threads;
  const int part = owner.rank * owner.threads + owner.thread;
  if (owner.thread > 0) entries_ += 2 * (count_before(ids, part, parts) + owner.thread);
  std::uint32_t count = 0;
  for (std::uint32_t place = 0; place < ids.size(); ++place) {
    entries_[count] = {static_cast<std::uint32_t>(ids[place]), place};
    count += static_cast<unsigned>(ids[place] >= 0) & static_cast<unsigned>(part_of(ids[place], parts) == part);
  }

  // A radix sort, lowest digit first.
  Entry* spare = entries_ + count + 1;
  const auto bits = static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(rows)));
  const unsigned digit_bits = ceil_div(bits, ceil_div(bits, kMostDigitBits));
  const unsigned digits = 1U << digit_bits;
  std::array<std::uint32_t, std::size_t{1} << kMostDigitBits> next;
  for (unsigned shift = 0; shift < bits; shift += digit_bits) {
    const auto digit_of = [=](Entry entry) { return entry.id >> shift & (digits - 1); };
    std::fill_n(next.begin(), digits, 0);
    for (const Entry entry : std::span(entries_, count)) ++next[digit_of(entry)];
    std::exclusive_scan(next.begin(), next.begin() + digits, next.begin(), 0U);
    for (const Entry entry : std::span(entries_, count)) spare[next[digit_of(entry)]++] = entry;
    std::swap(entries_, spare);
  }

  starts_ = reinterpret_cast<std::uint32_t*>(spare);
  std::int64_t groups = 0;
  for (std::uint32_t i = 0; i < count; ++i) {
    starts_[groups] = i;
    groups += i == 0 || entries_[i].id != entries_[i - 1].id ? 1 : 0;
  }
  starts_[groups] = count;
  size_ = groups;
}

}  // namespace tutti::cpu
