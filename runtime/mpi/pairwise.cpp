#include "runtime/mpi/pairwise.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "runtime/math/half.h"

namespace tutti {
namespace {

// Of one round, which is with as many partners as fit.
constexpr std::int64_t kRoundBytes = std::int64_t{2} << 20;
constexpr std::int64_t kMostPartners = 32;

constexpr std::int64_t kValuesPerLine = 16;

template <class T, class Wire>
const void* on_the_wire(std::span<T> values, Wire* room, bool is_there) {
  if constexpr (std::is_same_v<T, Wire>) return values.data();
  if (!is_there) std::ranges::transform(values, room, [](T value) { return Wire(value); });
  return room;
}

template <class T, class Wire>
void take_in(const Wire* arrived, std::span<T> into, bool adds) {
  if (adds) {
    for (std::size_t i = 0; i < into.size(); ++i) into[i] += arrived[i];
  } else {
    std::copy_n(arrived, into.size(), into.begin());
  }
}

}  // namespace

Range Strips::of(int member) const {
  const Range part = blocked_share_of(count, count % members == 0 ? 1 : kValuesPerLine, member, members);
  const Range strip = blocked_share_of(part.size(), kValuesPerLine, lane, lanes);
  return {part.begin + strip.begin, part.begin + strip.end};
}

Pairwise::Pairwise(ProgressThread& progress_thread)
    : progress_thread_(progress_thread), outgoing_(new std::byte[kRoundBytes]), incoming_(new std::byte[kRoundBytes]) {}

void Pairwise::carry_out(const Transfer& transfer, const OwnedComm& members, const Strips& strips) {
  if (members.size() == 1) return;
  const auto go = [&](Direction direction) {
    if (transfer.as_bf16) {
      exchange<float, math::BFloat16>(reinterpret_cast<float*>(transfer.values), members, strips, direction);
      return;
    }
    with_float_type(transfer.dtype, [&]<class T>(T) {
      exchange<T, T>(reinterpret_cast<T*>(transfer.values), members, strips, direction);
    });
  };
  if (transfer.kind != Transfer::Kind::gather_parts) {
    // The owner rounds its term and the sum as if they travelled, so the result does not depend on who that is.
    const Range own = transfer.as_bf16 ? strips.of(members.rank()) : Range{};
    const std::span rounded(reinterpret_cast<float*>(transfer.values) + own.begin, own.size());
    round_to_bf16(rounded);
    go(Direction::to_owners);
    round_to_bf16(rounded);
  }
  if (transfer.kind != Transfer::Kind::reduce_scatter) go(Direction::from_owners);
}

template <class T, class Wire>
void Pairwise::exchange(T* values, const OwnedComm& members, const Strips& strips, Direction direction) {
  constexpr std::int64_t kRoom = kRoundBytes / sizeof(Wire);
  const bool adds = direction == Direction::to_owners;
  const bool lands_in_place = !adds && std::is_same_v<T, Wire>;
  const int own = members.rank();
  const int size = members.size();
  std::int64_t longest = 1;
  for (int member = 0; member < size; ++member) longest = std::max(longest, strips.of(member).size());
  const std::int64_t slot = std::min(longest, kRoom);
  const auto at_once = static_cast<int>(std::min(kRoom / slot, kMostPartners));

  for (std::int64_t done = 0; done < longest; done += slot) {
    const auto piece = [&](int member) {
      const Range strip = strips.of(member);
      const std::int64_t begin = std::min(strip.begin + done, strip.end);
      return std::span(values + begin, values + std::min(begin + slot, strip.end));
    };
    for (int first = 1; first < size; first += at_once) {
      const int partners = std::min(at_once, size - first);
      const auto sender = [&](int index) { return (own + size - first - index) % size; };
      const auto landing = [&](int index) { return reinterpret_cast<Wire*>(incoming_.get()) + index * slot; };
      std::array<MPI_Request, 2 * kMostPartners> requests{};
      MPI_Request* next = requests.data();
      for (int index = 0; index < partners; ++index) {
        const std::span<T> into = piece(adds ? own : sender(index));
        MPI_Irecv(lands_in_place ? static_cast<void*>(into.data()) : landing(index),
                  static_cast<int>(into.size() * sizeof(Wire)), MPI_BYTE, sender(index), 0, members.get(), next++);
      }
      for (int index = 0; index < partners; ++index) {
        const int receiver = (own + first + index) % size;
        const std::span<T> from = piece(adds ? receiver : own);
        Wire* converted = reinterpret_cast<Wire*>(outgoing_.get()) + (adds ? index * slot : 0);
        const auto bytes = static_cast<int>(from.size() * sizeof(Wire));
        MPI_Isend(on_the_wire(from, converted, !adds && first + index > 1), bytes, MPI_BYTE, receiver, 0, members.get(),
                  next++);
        sent_bytes_ += bytes;
      }
      progress_thread_.await({requests.data(), next});
      for (int index = 0; index < partners && !lands_in_place; ++index) {
        take_in(landing(index), piece(adds ? own : sender(index)), adds);
      }
    }
  }
}

}  // namespace tutti
