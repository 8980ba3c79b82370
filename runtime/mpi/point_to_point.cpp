#include "runtime/mpi/point_to_point.h"

#include <type_traits>

#include "runtime/comm/value_loops.h"
#include "runtime/math/half.h"

namespace tutti {

PointToPoint::PointToPoint(ProgressThread& progress_thread)
    : progress_thread_(progress_thread), outgoing_(new std::byte[kRoundBytes]), incoming_(new std::byte[kRoundBytes]) {}

void PointToPoint::carry_out(const Transfer& transfer, const OwnedComm& members, const Strand& strand) {
  if (members.size() == 1) return;
  if (transfer.as_bf16) {
    exchange<float, math::BFloat16>(transfer.kind, reinterpret_cast<float*>(transfer.values), members, strand);
    return;
  }
  with_float_type(transfer.dtype, [&]<class T>(T) {
    exchange<T, T>(transfer.kind, reinterpret_cast<T*>(transfer.values), members, strand);
  });
}

template <class T, class Wire>
void PointToPoint::exchange(Transfer::Kind kind, T* values, const OwnedComm& members, const Strand& strand) {
  const RecursiveExchange plan(strand.count, members.rank(), members.size(), kRoundBytes / sizeof(Wire));
  const auto play = [&](const RecursiveExchange::Round& round) {
    play_round<T, Wire>(round, values, members.get(), strand);
  };
  // The owner rounds its term and the sum as if they travelled, so all members end up with the same values.
  const auto round_own_part = [&] {
    if constexpr (!std::is_same_v<T, Wire>) {
      strand.for_each_run(plan.own_part(), [&](std::int64_t place, std::int64_t, std::int64_t length) {
        round_to_bf16(std::span(values + place, length));
      });
    }
  };
  if (kind != Transfer::Kind::gather_parts) {
    round_own_part();
    plan.scatter(play);
    round_own_part();
  }
  if (kind != Transfer::Kind::reduce_scatter) plan.gather(play);
}

template <class T, class Wire>
void PointToPoint::play_round(const RecursiveExchange::Round& round, T* values, MPI_Comm members,
                              const Strand& strand) {
  const auto needs_no_copy = [&](Range range) { return std::is_same_v<T, Wire> && strand.is_contiguous(range); };
  const auto lands_in_place = [&](Range range) { return !round.adds && needs_no_copy(range); };
  const auto bytes_in = [](Range range) { return static_cast<int>(range.size() * sizeof(Wire)); };
  const auto slot = [&](std::byte* room, std::size_t index) {
    return reinterpret_cast<Wire*>(room) + index * round.slot;
  };

  std::array<MPI_Request, std::size_t{2} * RecursiveExchange::kRadix> requests{};
  MPI_Request* next = requests.data();
  for (std::size_t index = 0; index < round.swaps.size(); ++index) {
    const auto& [to, sent, from, received] = round.swaps[index];
    if (received.size() == 0) continue;
    void* landing = slot(incoming_.get(), index);
    if (lands_in_place(received)) landing = values + strand.place_of(received.begin);
    MPI_Irecv(landing, bytes_in(received), MPI_BYTE, from, 0, members, next++);
  }
  for (std::size_t index = 0; index < round.swaps.size(); ++index) {
    const auto& [to, sent, from, received] = round.swaps[index];
    if (sent.size() == 0) continue;
    Wire* packed = slot(outgoing_.get(), round.adds ? index : 0);
    const void* message = packed;
    if (needs_no_copy(sent)) {
      message = values + strand.place_of(sent.begin);
    } else if (round.adds || index == 0) {
      strand.for_each_run(sent, [&](std::int64_t place, std::int64_t done, std::int64_t length) {
        copy_values(values + place, packed + done, length);
      });
    }
    MPI_Isend(message, bytes_in(sent), MPI_BYTE, to, 0, members, next++);
    sent_bytes_ += bytes_in(sent);
  }
  progress_thread_.await({requests.data(), next});
  for (std::size_t index = 0; index < round.swaps.size(); ++index) {
    const Range received = round.swaps[index].received;
    if (lands_in_place(received)) continue;
    strand.for_each_run(received, [&](std::int64_t place, std::int64_t done, std::int64_t length) {
      (round.adds ? add_values<Wire, T> : copy_values<Wire, T>)(slot(incoming_.get(), index) + done, values + place,
                                                                length);
    });
  }
}

}  // namespace tutti
