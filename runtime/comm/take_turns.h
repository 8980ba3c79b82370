#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "runtime/comm/communicator.h"

namespace tutti {

// Collective. Calls visit(rank, items) with each rank's items in turn, so that no more than one rank's are held at a
// time. If `visit` throws on any rank, all fail together.
template <class Item, class Visit>
void take_turns(Communicator& communicator, const std::vector<Item>& own, Visit visit) {
  constexpr std::size_t kMessageItems = (std::size_t{16} << 20U) / sizeof(Item);
  const RankPlace place = communicator.place();
  std::vector<std::size_t> counts(place.ranks);
  counts[place.rank] = own.size();
  communicator.gather(reinterpret_cast<std::byte*>(counts.data()), sizeof(std::size_t));

  std::exception_ptr error;
  std::vector<Item> received;
  for (int rank = 0; rank < place.ranks; ++rank) {
    const bool is_own = rank == place.rank;
    if (!is_own) received.resize(counts[rank]);
    for (std::size_t done = 0; done < counts[rank] && place.ranks > 1; done += kMessageItems) {
      const std::size_t bytes = std::min(kMessageItems, counts[rank] - done) * sizeof(Item);
      const std::string message = communicator.broadcast(
          is_own ? std::string(reinterpret_cast<const char*>(own.data() + done), bytes) : std::string(), rank);
      if (!is_own) std::memcpy(received.data() + done, message.data(), bytes);
    }
    try {
      if (!error) visit(rank, std::span<const Item>(is_own ? own : received));
    } catch (const std::exception&) {
      error = std::current_exception();
    }
  }
  agree_on_failure(communicator, error);
}

}  // namespace tutti
