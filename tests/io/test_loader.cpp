#include <doctest/doctest.h>
#include <hdf5.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "io/formats/hdf5/filters.h"
#include "io/loader/memory_plan.h"
#include "io/loader/split.h"
#include "runtime/math/random.h"
#include "tests/trainer/small_run.h"

namespace tutti::test {
namespace {

using io::hdf5::Handle;
using Values = std::vector<double>;

constexpr std::size_t kAmpleMemory = 64 << 20;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : key_(math::mix64(seed)) {}
  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(math::random64(key_, throws_++) % limit); }
  bool one_in(std::int64_t count) { return below(count) == 0; }

 private:
  std::uint64_t key_;
  std::uint64_t throws_ = 0;
};

std::vector<hsize_t> extents_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

io::LoadSettings settings_with(std::size_t memory) { return {memory, 2, {}, {}}; }

// One rank's loader of a single field, in fp64.
class Loader {
 public:
  Loader(const std::string& path, io::FieldSpec spec, const io::BatchOrder& order, const io::LoadSettings& settings,
         std::size_t budget, std::int64_t held_out = 0)
      : split_([&] {
          spec.dataset = "x";
          const io::Sources sources = io::survey({{path}}, {spec}, {});
          return io::Split(sources, {spec}, {sources[0]->rows(), held_out, !settings.is_training}, order, settings);
        }()) {
    split_.fields()[0].set_use({DType::f64});
    split_.prepare(alone_, budget);
    static const auto device = make_cpu(alone_);
    batch_ = split_.make_batch(*device);
  }

  [[nodiscard]] const io::Split& split() const { return split_; }

  Values share(std::int64_t index) {
    split_.fill(index, batch_);
    const auto* first = reinterpret_cast<const double*>(batch_.tensors[0].get());
    return {first, first + batch_.positions.size() * element_count(split_.sample_shape(0))};
  }

  Values epoch(std::int64_t number) {
    Values all;
    const std::int64_t batches = split_.order().batches_per_epoch();
    for (std::int64_t i = 0; i < batches; ++i) std::ranges::copy(share(number * batches + i), std::back_inserter(all));
    return all;
  }

 private:
  static inline SoloCommunicator alone_;
  io::Split split_;
  io::Batch batch_;
};

Handle random_number_type(Dice& dice) {
  const std::array types{H5T_STD_U8LE,  H5T_STD_I8LE,  H5T_STD_U16LE,  H5T_STD_I16LE,  H5T_STD_U32LE,     H5T_STD_I32LE,
                         H5T_STD_U64LE, H5T_STD_I64LE, H5T_IEEE_F32LE, H5T_IEEE_F64LE, H5T_NATIVE_LDOUBLE};
  const std::size_t choice = dice.below(std::ssize(types));
  Handle type(H5Tcopy(types.at(choice)));
  if (types.at(choice) == H5T_STD_I32LE && dice.one_in(3)) H5Tset_precision(type.get(), 20);
  if (types.at(choice) == H5T_IEEE_F32LE && dice.one_in(2)) {
    const std::size_t exponent_bits = dice.one_in(3) ? 8 : 5;  // bfloat16 or half
    H5Tset_fields(type.get(), 15, 15 - exponent_bits, exponent_bits, 0, 15 - exponent_bits);
    H5Tset_size(type.get(), 2);
    H5Tset_ebias(type.get(), (1U << (exponent_bits - 1)) - 1);
  }
  if (types.at(choice) != H5T_NATIVE_LDOUBLE && dice.one_in(2)) H5Tset_order(type.get(), H5T_ORDER_BE);
  return type;
}

Handle random_storage(Dice& dice, const Shape& shape) {
  Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  if (dice.one_in(4)) return creation;
  Shape chunk;
  for (const std::int64_t extent : shape) chunk.push_back(dice.one_in(3) ? extent : 1 + dice.below(extent));
  H5Pset_chunk(creation.get(), static_cast<int>(chunk.size()), extents_of(chunk).data());
  if (dice.one_in(8)) H5Pset_chunk_opts(creation.get(), H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS);
  const std::int64_t checksum = dice.below(4);
  if (checksum == 0) H5Pset_fletcher32(creation.get());  // first, as netCDF does
  if (dice.one_in(2)) H5Pset_shuffle(creation.get());
  const std::int64_t codec = dice.below(5);
  if (codec == 0) H5Pset_deflate(creation.get(), 1);
  if (codec == 1) H5Pset_filter(creation.get(), io::hdf5::kLzfFilter, H5Z_FLAG_OPTIONAL, 0, nullptr);
  if (codec == 2) H5Pset_filter(creation.get(), io::hdf5::kZstdFilter, H5Z_FLAG_OPTIONAL, 0, nullptr);
  if (checksum == 1) H5Pset_fletcher32(creation.get());
  return creation;
}

// As member "v" of a compound, in an odd place.
Handle in_compound(hid_t type, std::size_t padding) {
  Handle compound(H5Tcreate(H5T_COMPOUND, H5Tget_size(type) + padding));
  if (padding > 0) H5Tinsert(compound.get(), "other", 0, H5T_STD_U8LE);
  H5Tinsert(compound.get(), "v", padding / 2, type);
  return compound;
}

// Leaves the last rows to a fill value now and then. Gives what H5Dread reads.
Values write_random_dataset(Dice& dice, const std::string& path, const Shape& shape, bool compound) {
  const io::hdf5::Lock lock;
  const Handle file_creation(H5Pcreate(H5P_FILE_CREATE));
  const Handle access = io::hdf5::lock_free_access();
  if (dice.one_in(3)) H5Pset_userblock(file_creation.get(), 512);
  if (dice.one_in(2)) H5Pset_libver_bounds(access.get(), H5F_LIBVER_LATEST, H5F_LIBVER_LATEST);
  const Handle file(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, file_creation.get(), access.get()));
  Handle stored = random_number_type(dice);
  Handle in_memory(H5Tcopy(H5T_NATIVE_DOUBLE));
  if (compound) {
    stored = in_compound(stored.get(), 3);
    in_memory = in_compound(H5T_NATIVE_DOUBLE, 0);
  }
  std::vector<hsize_t> extents = extents_of(shape);
  const Handle space(H5Screate_simple(static_cast<int>(shape.size()), extents.data(), nullptr));
  const Handle storage = random_storage(dice, shape);
  constexpr std::array<std::byte, 32> kZeros{};
  H5Pset_fill_value(storage.get(), stored.get(), kZeros.data());
  const Handle dataset(H5Dcreate2(file.get(), "x", stored.get(), space.get(), H5P_DEFAULT, storage.get(), H5P_DEFAULT));
  Values values(element_count(shape));
  const std::int64_t range = dice.one_in(2) ? 8 : 120'000;
  for (double& value : values) value = static_cast<double>(2 * dice.below(range) - range) / 4;
  if (dice.one_in(4)) extents[0] = dice.below(shape[0]) + 1;
  const std::vector<hsize_t> origin(shape.size());
  H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, origin.data(), nullptr, extents.data(), nullptr);
  REQUIRE(H5Dwrite(dataset.get(), in_memory.get(), space.get(), space.get(), H5P_DEFAULT, values.data()) >= 0);
  std::ranges::fill(values, 0);
  REQUIRE(H5Dread(dataset.get(), in_memory.get(), H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()) >= 0);
  return values;
}

// The places in a dense array that nested loops visit, outermost first.
using Offsets = std::vector<std::int64_t>;
Offsets nest(const std::vector<Offsets>& loops) {
  Offsets places{0};
  for (const Offsets& loop : loops) {
    for (const std::int64_t outer : std::exchange(places, {})) {
      for (const std::int64_t inner : loop) places.push_back(outer + inner);
    }
  }
  return places;
}

TEST_CASE("the loader reads what H5Dread reads, for random shapes, types, chunks, filters and views") {
  const ScratchFolder folder;
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    Shape shape(1 + dice.below(4));
    for (std::int64_t& extent : shape) extent = 1 + dice.below(shape.size() < 3 ? 50 : 8);
    io::FieldSpec spec;
    spec.member = dice.one_in(4) ? "v" : "";
    spec.sample_axis = dice.one_in(2) ? 0 : dice.below(std::ssize(shape));
    const Values stored = write_random_dataset(dice, folder.file("x.h5"), shape, !spec.member.empty());

    std::vector<Offsets> loops(1);
    for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const bool whole = axis == spec.sample_axis || dice.one_in(2);
      const std::int64_t start = whole ? 0 : dice.below(shape[axis]);
      const std::int64_t step = whole ? 1 : (1 + dice.below(2)) * (dice.one_in(2) ? 1 : -1);
      if (axis != spec.sample_axis) spec.select.push_back({.start = start, .step = step});
      Offsets& loop = axis == spec.sample_axis ? loops[0] : loops.emplace_back();
      for (std::int64_t i = start; i >= 0 && i < shape[axis]; i += step) {
        loop.push_back(i * element_count(axes_from(shape, axis + 1)));
      }
    }
    spec.transpose.resize(shape.size() - 1);
    std::iota(spec.transpose.begin(), spec.transpose.end(), 0);
    for (std::int64_t i = 1; i < std::ssize(spec.transpose); ++i) {
      const std::int64_t other = dice.below(i + 1);
      std::swap(spec.transpose[i], spec.transpose[other]);
      std::swap(loops[i + 1], loops[other + 1]);
    }
    Values expected;
    for (const std::int64_t place : nest(loops)) expected.push_back(stored[place]);

    const std::size_t budget = dice.one_in(2) ? kAmpleMemory : 1 + dice.below(3 * std::ssize(expected) * 8);
    Loader loader(folder.file("x.h5"), spec, {.batch_size = 1 + dice.below(9)}, settings_with(kAmpleMemory), budget);
    CHECK(loader.epoch(0) == expected);
  }
}

constexpr std::int64_t kWidth = 64;
constexpr std::int64_t kRowBytes = kWidth * 8;  // in fp64

// Gzip chunks of rows that hold their own number.
void write_numbered_rows(const std::string& path, std::int64_t rows, std::int64_t chunk_rows,
                         std::int64_t width = kWidth) {
  const io::hdf5::Lock lock;
  const Handle file(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, io::hdf5::lock_free_access().get()));
  const Handle space(H5Screate_simple(2, extents_of({rows, width}).data(), nullptr));
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_chunk(creation.get(), 2, extents_of({std::min(rows, chunk_rows), width}).data());
  H5Pset_deflate(creation.get(), 1);
  const Handle dataset(
      H5Dcreate2(file.get(), "x", H5T_NATIVE_INT, space.get(), H5P_DEFAULT, creation.get(), H5P_DEFAULT));
  std::vector<int> values(rows * width);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int>(i / width);
  REQUIRE(H5Dwrite(dataset.get(), H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()) >= 0);
}

Values row_numbers(const Values& samples) {
  Values rows;
  for (std::size_t i = 0; i < samples.size(); i += kWidth) rows.push_back(samples[i + kWidth - 1]);
  return rows;
}

TEST_CASE(
    "a streamed epoch has each row once, in an order that ignores ranks, threads, memory and where it is entered") {
  const ScratchFolder folder;
  const std::string path = folder.file("x.h5");
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const std::int64_t rows = 20 + dice.below(600);
    const std::int64_t held_out = dice.one_in(2) ? 0 : 1 + dice.below(rows / 2);
    write_numbered_rows(path, rows, 1 + dice.below(30));
    io::BatchOrder order{.batch_size = 1 + dice.below(10), .shuffle = true, .seed = seed};
    io::LoadSettings settings = settings_with(rows * kRowBytes / 3);
    if (dice.one_in(2)) settings.shuffle = {1 + dice.below(rows), 1 + dice.below(40), 1 + dice.below(12)};
    settings.shuffle.lanes_are_ranks = settings.shuffle.lanes > 0 && seed % 2 == 0;
    if (dice.one_in(8)) settings.shuffle.window = io::ShuffleSettings::kAll;
    Loader cached(path, {}, order, settings, kAmpleMemory, held_out);
    const Values epoch = row_numbers(cached.epoch(1));
    CHECK(epoch != row_numbers(cached.epoch(2)));

    order.ranks = static_cast<int>(1 + dice.below(4));
    const std::int64_t batches = cached.split().order().batches_per_epoch();
    for (order.rank = 0; order.rank < order.ranks; ++order.rank) {
      settings.threads = static_cast<int>(1 + dice.below(3));
      Loader streamed(path, {}, order, settings, 1 + dice.below(rows * kRowBytes / 2), held_out);
      for (const std::int64_t entry : {dice.below(batches), std::int64_t{0}}) {
        for (std::int64_t batch = entry; batch < batches; ++batch) {
          const Range share = streamed.split().order().local_batch(batch);
          REQUIRE(row_numbers(streamed.share(batches + batch)) ==
                  Values(epoch.begin() + share.begin, epoch.begin() + share.end));
        }
      }
    }

    Values all = epoch;
    order.shuffle = settings.is_training = false;
    for (order.rank = 0; order.rank < order.ranks && held_out > 0; ++order.rank) {
      Loader validation(path, {}, order, settings, held_out * kRowBytes / 2, held_out);
      std::ranges::copy(row_numbers(validation.epoch(0)), std::back_inserter(all));
    }
    Values each_once(rows);
    std::iota(each_once.begin(), each_once.end(), 0);
    std::ranges::sort(all);
    CHECK(all == each_once);
  }
}

TEST_CASE("the ranks of a job decode each chunk about once an epoch, and every window is a fair sample") {
  constexpr std::int64_t kRows = 24'000;
  constexpr std::int64_t kChunkRows = 50;
  constexpr std::int64_t kEpochs = 4;
  const ScratchFolder folder;
  write_numbered_rows(folder.file("x.h5"), kRows, kChunkRows);
  const io::LoadSettings settings = settings_with(kRows * kRowBytes / 4);
  for (const int ranks : {1, 4}) {
    std::int64_t decoded = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      Loader loader(folder.file("x.h5"), {}, {1, 64, true, 3, rank, ranks}, settings, settings.memory / ranks);
      CHECK(loader.split().notes().empty());
      for (std::int64_t epoch = 0; epoch < kEpochs; ++epoch) {
        // As if sorted into ten classes. Any 40 batches must hold each at least half as often as it is due.
        const Values rows = row_numbers(loader.epoch(epoch));
        constexpr std::size_t kStretch = std::size_t{40} * 64;
        for (std::size_t first = 0; ranks == 1 && first + kStretch <= rows.size(); first += kStretch) {
          std::array<std::size_t, 10> counts{};
          for (std::size_t i = first; i < first + kStretch; ++i)
            ++counts.at(static_cast<std::size_t>(rows[i] * 10 / kRows));
          CHECK(std::ranges::min(counts) > kStretch / 20);
        }
      }
      decoded += loader.split().chunks_decoded();
    }
    CHECK(decoded >= kEpochs * kRows / kChunkRows);
    CHECK(decoded <= kEpochs * kRows / kChunkRows * 6 / 5);
  }
}

// How often a job loads each block in an epoch. It reads no file.
double loads_of_each_block(const io::Source& source, io::BatchOrder order, const io::ShuffleSettings& shuffle) {
  const std::vector<std::int64_t> blocks = source.blocks(shuffle.block);
  io::LaneOrder lanes(order, blocks, {shuffle, order}, shuffle.window);
  std::vector<std::pair<int, std::int64_t>> last_load(blocks.size(), {-1, 0});  // by a rank, for a window
  std::vector<bool> seen(order.samples);
  std::int64_t loads = 0;
  for (order.rank = 0; order.rank < order.ranks; ++order.rank) {
    for (std::int64_t batch = 0; batch < order.batches_per_epoch(); ++batch) {
      const std::pair load(order.rank, lanes.window_of(batch).begin);
      const Range share = order.local_batch(batch);
      for (std::int64_t position = share.begin; position < share.end; ++position) {
        const std::int64_t sample = lanes.sample_at(position);
        seen.at(sample) = true;
        loads += std::exchange(last_load[sample / shuffle.block], load) != load ? 1 : 0;
      }
    }
  }
  CHECK(std::ranges::count(seen, true) == order.samples);
  return static_cast<double>(loads) / static_cast<double>(blocks.size() - 1);
}

TEST_CASE("a thousand ranks load each block about once, whether or not they divide the batches") {
  constexpr std::int64_t kRows = 403'200;
  constexpr std::int64_t kValues = 32'768;
  constexpr double kRanksOnNode = 4;
  io::Part part{{}, 0, {0, kRows}};
  part.array.shape = part.array.extent = {kRows, kValues};
  part.array.chunk = {16, kValues};
  part.array.record = {{io::Scalar::Kind::floating, false, 4}, 4};
  std::vector<io::Field> fields{{std::make_shared<const io::Source>(std::vector{part}), {}}};
  fields[0].set_use({DType::f32});
  const io::MemoryPlan plan(fields, kRows, std::size_t{7} << 29U);
  const io::ShuffleSettings alone = plan.choose_shuffle({}, {kRows, 8192, true}, 1);
  for (const int ranks : {16, 1000, 1024}) {
    CAPTURE(ranks);
    const io::BatchOrder order{kRows, 8192, true, 0, 0, ranks};
    const io::ShuffleSettings shuffle = plan.choose_shuffle({}, order, ranks / kRanksOnNode);
    CHECK(loads_of_each_block(fields[0].source(), order, shuffle) < 1.2);
    CHECK((shuffle.lanes == alone.lanes && shuffle.window == alone.window) == (ranks == 16));
    CHECK(static_cast<double>(shuffle.window) / static_cast<double>(alone.window) <= ranks / kRanksOnNode);
  }
}

TEST_CASE("a pass over the tiles of a sample decodes each chunk once, where each is a whole slice") {
  constexpr std::int64_t kSlices = 64;
  const ScratchFolder folder;
  write_numbered_rows(folder.file("x.h5"), kSlices, 1, 16'384);
  io::FieldSpec spec;
  spec.dataset = "x";
  spec.unit = io::SampleUnit::file;
  io::SampleRules rules;
  rules.patches = {{kSlices, 256}, 1, std::nullopt};
  const io::Field field(io::survey({{folder.file("x.h5")}}, {spec}, rules)[0], spec);
  io::FieldReader reader(field, 1);
  const std::array<io::WantedRow, 1> rows{};
  std::int64_t tiles = 0;
  reader.read(rows, [&](const io::StoredSample& /*tile*/, std::int64_t /*slot*/) { ++tiles; });
  io::LoadCost cost;
  reader.load({}, nullptr, cost);
  CHECK(tiles == 64);
  CHECK(cost.chunks == kSlices);
}

}  // namespace
}  // namespace tutti::test
