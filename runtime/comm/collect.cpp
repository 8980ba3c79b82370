#include "runtime/comm/collect.h"

#include <algorithm>
#include <numeric>

#include "runtime/comm/transport.h"

namespace tutti {
namespace {

std::vector<std::size_t> sizes_of_all(Communicator& communicator, std::size_t own) {
  const RankPlace place = communicator.place();
  std::vector<std::size_t> sizes(place.ranks);
  sizes[place.rank] = own;
  communicator.gather(reinterpret_cast<std::byte*>(sizes.data()), sizeof own);
  return sizes;
}

// All ranks call it, but given a transport only two take part. `bytes` is the sender's own, or rank 0's room for them.
void pass_to_first_rank(Communicator& communicator, std::span<std::byte> bytes, int from) {
  const int own = communicator.place().rank;
  char* const letters = reinterpret_cast<char*>(bytes.data());
  if (Transport* transport = communicator.transport(); transport == nullptr) {
    const std::string sent = communicator.broadcast(own == from ? std::string(letters, bytes.size()) : "", from);
    if (own == 0) sent.copy(letters, bytes.size());
  } else if (own == 0 || own == from) {
    transport->pass(bytes, from, 0);
  }
}

}  // namespace

void collect_bytes(Communicator& communicator, std::span<const std::byte> own,
                   const std::function<void(std::span<const std::byte>)>& visit) {
  // A rank that waited for all of a long round would take the job for hung.
  constexpr std::size_t kBytesBetweenMeetings = std::size_t{256} << 20U;
  const RankPlace place = communicator.place();
  const std::vector<std::size_t> sizes = sizes_of_all(communicator, own.size());
  std::exception_ptr error;
  std::vector<std::byte> received;
  std::span bytes(const_cast<std::byte*>(own.data()), own.size());  // a sender's are only read
  std::size_t since_meeting = 0;
  for (int rank = 0; rank < place.ranks; ++rank) {
    if (sizes[rank] == 0) continue;
    if (since_meeting >= kBytesBetweenMeetings) {
      communicator.barrier();
      since_meeting = 0;
    }
    since_meeting += sizes[rank];
    if (place.rank == 0 && rank > 0) {
      received.resize(sizes[rank]);
      bytes = received;
    }
    if (rank > 0) pass_to_first_rank(communicator, bytes, rank);
    try {
      if (place.rank == 0 && !error) visit(bytes);
    } catch (const std::exception&) {
      error = std::current_exception();
    }
  }
  agree_on_failure(communicator, error);
}

std::string first_text(Communicator& communicator, const std::string& own) {
  const RankPlace place = communicator.place();
  const auto first = static_cast<int>(communicator.minimum(own.empty() ? place.ranks : place.rank));
  return first < place.ranks ? communicator.broadcast(own, first) : "";
}

// Adding zeros changes no value, and unlike a gather it needs no room for the longest share of every rank.
std::vector<double> concatenate_ranks(Communicator& communicator, std::span<const double> own) {
  const std::vector<std::size_t> sizes = sizes_of_all(communicator, own.size());
  std::vector<double> all(std::reduce(sizes.begin(), sizes.end()));
  std::ranges::copy(own, all.data() + std::reduce(sizes.begin(), sizes.begin() + communicator.place().rank));
  communicator.sum(all.data(), std::ssize(all), DType::f64);
  return all;
}

}  // namespace tutti
