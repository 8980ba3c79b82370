#include "runtime/comm/communicator.h"

#include <numeric>

#include "runtime/base/error.h"

namespace tutti {
namespace {

constexpr char kBadInput = 'i';
constexpr char kOtherFailure = 'f';

// The kind of error in the first letter, then its message.
std::string encode(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const InputError& input) {
    return kBadInput + std::string(input.what());
  } catch (const std::bad_alloc&) {
    return kOtherFailure + std::string("out of memory");
  } catch (const std::exception& other) {
    return kOtherFailure + std::string(other.what());
  }
}

}  // namespace

std::vector<std::string> gather_texts(Communicator& communicator, const std::string& text) {
  const RankPlace place = communicator.place();
  std::vector<std::int64_t> starts(place.ranks + 1);
  starts[place.rank + 1] = std::ssize(text);
  communicator.gather(reinterpret_cast<std::byte*>(&starts[1]), sizeof(std::int64_t));
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::string all(starts.back(), ' ');
  text.copy(all.data() + starts[place.rank], text.size());
  communicator.gather_parts(reinterpret_cast<std::byte*>(all.data()), {starts[place.rank], starts[place.rank + 1]});
  std::vector<std::string> texts(place.ranks);
  for (int rank = 0; rank < place.ranks; ++rank)
    texts[rank] = all.substr(starts[rank], starts[rank + 1] - starts[rank]);
  return texts;
}

void agree_on_failure(Communicator& communicator, const std::exception_ptr& error) {
  const RankPlace place = communicator.place();
  const auto first = static_cast<int>(communicator.minimum(error ? place.rank : place.ranks));
  if (first == place.ranks) return;
  const std::string report = communicator.broadcast(place.rank == first ? encode(error) : "", first);
  const std::string origin = first == 0 ? "" : fmt::format("on rank {}: ", first);
  throw JobError(origin + report.substr(1), report[0] == kBadInput);
}

void together(Communicator& communicator, const std::function<void()>& work) {
  std::exception_ptr error;
  try {
    work();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  agree_on_failure(communicator, error);
}

void on_first_rank(Communicator& communicator, const std::function<void()>& work) {
  together(
      communicator, communicator.place().rank == 0 ? work : [] {});
}

}  // namespace tutti
