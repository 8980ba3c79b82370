#include "trainer/checkpoint/saved_state.h"

#include <cstring>

#include "runtime/math/finite.h"
#include "trainer/model/pieces.h"
#include "trainer/step/sparse_tables.h"

namespace tutti {
namespace {

// PyTorch's names, in the order of math's update rules.
std::array<const char*, 2> moment_names(math::OptimizerKind kind) {
  if (kind == math::OptimizerKind::sgd) return {"momentum_buffer"};
  if (kind == math::OptimizerKind::rmsprop) return {"square_avg", "momentum_buffer"};
  return {"exp_avg", "exp_avg_sq"};
}

// A slash would start a group.
std::string escaped(const std::string& name) {
  std::string text;
  for (const char c : name) text += c == '/' || c == '%' ? fmt::format("%{:02X}", c) : std::string(1, c);
  return text;
}

enum class Direction : std::uint8_t { to_file, to_memory };

void reorder(const TensorType& type, Direction direction, const void* from, void* to) {
  if (type.layout == Layout::row_major) {
    std::memcpy(to, from, type.bytes());
    return;
  }
  with_float_type(type.dtype, [&]<class T>(T) {
    for (std::int64_t i = 0, count = type.count(); i < count; ++i) {
      const std::int64_t j = type.memory_index(i);
      static_cast<T*>(to)[direction == Direction::to_file ? i : j] =
          static_cast<const T*>(from)[direction == Direction::to_file ? j : i];
    }
  });
}

}  // namespace

SavedState::SavedState(const RunConfig& config, const TrainingPlan& plan, Replica& replica, Communicator& communicator)
    : plan_(plan),
      replica_(replica),
      communicator_(communicator),
      moment_count_(math::moment_count(config.optimizer.rule)) {
  for (const StateTensor& tensor : plan.layout.state.tensors()) {
    const auto add = [&](const std::string& name, const TensorType& type, Place place) {
      tensors_.push_back({name, type, place, {}, {}});
    };
    const std::string moments = "optimizer/" + escaped(tensor.name) + "/";
    add("weights/" + escaped(tensor.name), tensor.type, tensor.place);
    for (std::size_t i = 0; i < moment_count_ && tensor.place.region == Region::parameters; ++i) {
      add(moments + moment_names(config.optimizer.rule.kind).at(i), tensor.type,
          {Region::moments, i * plan.bytes[Region::parameters] + tensor.place.offset});
    }
    if (tensor.place.region == Region::tables && plan.bytes[Region::table_moments] > 0) {
      const Tensor both = table_moments({tensor.type, tensor.place});
      add(moments + "exp_avg_and_sq", both.type, both.place);
    }
  }
}

void SavedState::copy(bool with_tables) {
  on_first_rank(communicator_, [&] {
    for (const Region region : {Region::parameters, Region::statistics, Region::moments, Region::tables,
                                Region::table_moments, Region::frozen}) {
      const bool is_table = region == Region::tables || region == Region::table_moments || region == Region::frozen;
      if (is_table && !with_tables) {
        copies_[region] = std::vector<std::byte>();
      } else if (region == Region::moments && plan_.layout.shared) {
        copies_[region].resize(moment_count_ * plan_.bytes[Region::parameters]);
      } else if (plan_.bytes[region] > 0) {
        copies_[region].resize(plan_.bytes[region]);
        replica_.download({region}, copies_[region]);
      }
    }
  });
  if (plan_.layout.shared) gather_moments();
}

// Only ranks on the host share parameters.
void SavedState::gather_moments() {
  constexpr std::size_t kMessageBytes = std::size_t{1} << 20U;
  const ReplicaLayout& layout = plan_.layout;
  std::byte* next = copies_[Region::moments].data();
  std::string message;
  for (std::size_t moment = 0; moment < moment_count_; ++moment) {
    const auto* own =
        reinterpret_cast<const char*>(replica_.address({Region::moments, moment * layout.moment_bytes()}));
    for (int rank = 0; rank < layout.place.ranks; ++rank) {
      const std::size_t bytes = layout.updated_values(rank).size() * size_of(layout.dtype);
      for (std::size_t done = 0; done < bytes; done += kMessageBytes) {
        if (rank == layout.place.rank) message.assign(own + done, std::min(kMessageBytes, bytes - done));
        if (rank > 0) message = communicator_.broadcast(std::move(message), rank);
        if (layout.place.rank == 0)
          next = std::copy_n(reinterpret_cast<const std::byte*>(message.data()), message.size(), next);
      }
    }
  }
}

void SavedState::write(io::CheckpointWriter& file) const {
  std::vector<std::byte> buffer;
  std::vector<std::byte> downloaded;
  for (const StateTensor& tensor : tensors_) {
    const std::vector<std::byte>& copy = copies_[tensor.place.region];
    for_each_piece(tensor, [&](const Piece& piece) {
      buffer.resize(piece.type.bytes());
      if (copy.empty()) {
        downloaded.resize(buffer.size());
        replica_.download(piece.place, downloaded);
      }
      reorder(piece.type, Direction::to_file, copy.empty() ? downloaded.data() : copy.data() + piece.place.offset,
              buffer.data());
      if (!math::all_finite(buffer, piece.type.dtype)) {
        fail("training diverged: {} holds NaN or infinity, so the earlier checkpoints stay. Lower optimizer.lr",
             piece.name);
      }
      file.write(tensor.name, tensor.type.shape, tensor.type.dtype, piece.rows, buffer);
    });
  }
}

void SavedState::restore(const io::CheckpointReader* file) {
  std::vector<std::byte> stored;
  std::string memory;
  for (const StateTensor& tensor : tensors_) {
    for_each_piece(tensor, [&](const Piece& piece) {
      on_first_rank(communicator_, [&] {
        stored.resize(piece.type.bytes());
        memory.resize(stored.size());
        file->read(tensor.name, tensor.type.shape, tensor.type.dtype, piece.rows, stored.data());
        reorder(piece.type, Direction::to_memory, stored.data(), memory.data());
      });
      const bool is_shared = plan_.layout.shares(piece.place.region);
      if (!is_shared) memory = communicator_.broadcast(std::move(memory), 0);
      if (!is_shared || file != nullptr) store(piece.place, memory);
    });
  }
}

// As much of it as this rank holds.
void SavedState::store(Place place, std::string_view bytes) {
  const ReplicaLayout& layout = plan_.layout;
  if (place.region == Region::moments) {
    const std::size_t whole = plan_.bytes[Region::parameters];
    const std::size_t own_start = layout.updated_values(layout.place.rank).begin * size_of(layout.dtype);
    const std::size_t start = place.offset % whole;
    const std::size_t begin = std::max(start, own_start);
    const std::size_t end = std::min(start + bytes.size(), own_start + layout.moment_bytes());
    if (begin >= end) return;
    bytes = bytes.substr(begin - start, end - begin);
    place.offset = place.offset / whole * layout.moment_bytes() + begin - own_start;
  }
  replica_.upload(place, std::as_bytes(std::span(bytes)));
}

}  // namespace tutti
