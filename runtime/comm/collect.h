#pragma once

#include <cstddef>
#include <functional>
#include <ranges>
#include <span>

#include "runtime/comm/communicator.h"

namespace tutti {

// Collective. On rank 0, calls visit(bytes) for each rank that has any, in the ranks' order. It holds one rank's at a
// time, and the other ranks receive none. If `visit` throws, all fail together.
void collect_bytes(Communicator& communicator, std::span<const std::byte> own,
                   const std::function<void(std::span<const std::byte>)>& visit);

// The same, for a vector or a string of plain items.
template <class Items, class Visit>
void collect_on_first_rank(Communicator& communicator, const Items& own, Visit visit) {
  using Item = std::ranges::range_value_t<Items>;
  collect_bytes(communicator, std::as_bytes(std::span(own)), [&](std::span<const std::byte> bytes) {
    visit(std::span(reinterpret_cast<const Item*>(bytes.data()), bytes.size() / sizeof(Item)));
  });
}

// Collective. Gives every rank the text of the lowest rank that has one, or else none.
std::string first_text(Communicator& communicator, const std::string& own);

// Collective. Gives every rank the values of all, in the ranks' order.
std::vector<double> concatenate_ranks(Communicator& communicator, std::span<const double> own);

}  // namespace tutti
