#include "io/loader/region_reader.h"

#include <bit>
#include <cstring>

#include "runtime/base/error.h"
#include "runtime/math/random.h"

namespace tutti::io {
namespace {

constexpr Walk kNoWalk{1, {0}, {0}};

// A reader has one dataset open. Opening another takes as long as decoding a small chunk, so those get more readers.
std::size_t reader_count(const std::vector<const Field*>& fields) {
  constexpr std::size_t kMostReaders = 8;
  constexpr std::int64_t kLargeChunk = 256 << 10;
  std::size_t variables = 0;
  for (const Field* field : fields) {
    if (field->source().chunk_bytes() >= kLargeChunk) return 1;
    variables += field->source().variables().size();
  }
  return std::min(variables, kMostReaders);
}

// A loop over values: how far each turn moves in the piece, and in the sample.
struct Loop {
  std::int64_t count;
  std::int64_t from;
  std::int64_t to;
};

// Innermost first: along the sample's memory, unless that makes only short runs. Gives how many are left.
std::size_t arrange(std::span<Loop> loops) {
  constexpr std::int64_t kShortRun = 8;
  std::ranges::sort(loops, {}, [](const Loop& loop) { return std::abs(loop.to); });
  std::size_t kept = 1;
  for (const Loop& loop : loops.subspan(1)) {
    Loop& inner = loops[kept - 1];
    if (loop.from == inner.from * inner.count && loop.to == inner.to * inner.count) {
      inner.count *= loop.count;
    } else {
      loops[kept++] = loop;
    }
  }
  if (loops[0].count < kShortRun) std::swap(loops[0], *std::ranges::max_element(loops.first(kept), {}, &Loop::count));
  return kept;
}

// Calls visit(first, place, innermost loop).
template <class Visit>
void run_loops(std::span<const Loop> loops, const std::byte* first, std::int64_t place, Visit& visit) {
  if (loops.size() == 1) return visit(first, place, loops[0]);
  const Loop& outer = loops.back();
  for (std::int64_t i = 0; i < outer.count; ++i) {
    run_loops(loops.first(loops.size() - 1), first + i * outer.from, place + i * outer.to, visit);
  }
}

std::int64_t count_before(const Region::Axis& along, std::int64_t end) {
  return std::min(along.count, ceil_div(end - along.first, along.step));
}

template <std::int64_t Bytes>
void copy_run(const std::byte* first, const Loop& loop, std::byte* place) {
  if (loop.from == Bytes && loop.to == 1) {
    std::memcpy(place, first, loop.count * Bytes);
    return;
  }
  for (std::int64_t i = 0; i < loop.count; ++i) std::memcpy(place + i * loop.to * Bytes, first + i * loop.from, Bytes);
}

// Whether equal bytes stand for equal numbers in both.
bool unpack_alike(const StoredArray& a, const StoredArray& b) {
  const auto meaning = [](const StoredArray& array) {
    const Scalar& scalar = array.record.scalar;
    const Packing& packing = array.packing;
    return std::tie(scalar.kind, scalar.swapped, scalar.bytes, packing.scale, packing.offset, packing.lowest,
                    packing.highest, array.enum_values, array.enum_names);
  };
  const auto bits = [](double mark) { return std::bit_cast<std::uint64_t>(mark); };  // a mark may be NaN
  return meaning(a) == meaning(b) &&
         std::ranges::equal(a.packing.missing_marks, b.packing.missing_marks, {}, bits, bits);
}

StoredSample at_step_0(const Source& source, std::int64_t row) {
  const std::size_t part = source.part_of(row);
  return {&source.parts()[part], source.variables().front().in_part(part, source.frame_of(row)), nullptr, &kNoWalk};
}

RaggedRow ragged_row_at(const std::byte* record) {
  RaggedRow row{};
  std::memcpy(&row, record, sizeof row);
  return row;
}

std::int64_t frame_at(const Part& part, const Coordinates& place) {
  return part.axis ? place[*part.axis] * part.steps() + (part.step_axis ? place[*part.step_axis] : 0) : 0;
}

}  // namespace

RegionReader::RegionReader(const std::vector<const Field*>& fields, std::shared_ptr<PieceCache> cache)
    : cache_(std::move(cache)), readers_(reader_count(fields)) {
  std::size_t variables = 0;
  std::int64_t values = 0;
  for (const Field* field : fields) {
    states_.push_back({field, variables, {}, std::nullopt, {}});
    states_.back().pieces.resize(field->source().variables().size());
    variables += field->source().variables().size();
    values = std::max(values, field->unpacked_length());
  }
  values_.reserve(values * sizeof(double));
}

std::size_t RegionReader::bytes_for(const std::vector<const Field*>& fields) {
  constexpr std::int64_t kSlabBytes = 16 << 10;
  std::int64_t values = 0;
  std::int64_t chunk_bytes = kSlabBytes;
  for (const Field* field : fields) {
    values = std::max(values, field->unpacked_length());
    chunk_bytes = std::max(chunk_bytes, field->source().chunk_bytes());
  }
  return values * sizeof(double) + reader_count(fields) * 2 * ChunkDecoder::room_for(chunk_bytes);
}

RegionReader::State& RegionReader::state_of(const Field& field) {
  return *std::ranges::find(states_, &field, &State::field);
}

ReadCost RegionReader::take_cost() {
  ReadCost sum;
  for (ArrayReader& reader : readers_) {
    const ReadCost cost = reader.take_cost();
    sum = {sum.read_seconds + cost.read_seconds, sum.decode_seconds + cost.decode_seconds, sum.chunks + cost.chunks};
  }
  return sum;
}

const RegionReader::State::Pieces& RegionReader::pieces_of(State& state, std::size_t variable, std::size_t part) {
  constexpr std::int64_t kRaggedValues = 1 << 16;
  const Variable& stored = state.field->source().variables()[variable];
  const Part& own = stored.parts()[part];
  State::Pieces& pieces = state.pieces[variable];
  if (pieces.part == &own) return pieces;
  pieces = {&own, own.piece_shape(), stored.records_key(part)};
  // Where the cache has no room for whole chunks, it keeps the frames around the wanted one.
  std::int64_t frames = cache_->most_frames();
  if (own.array.is_ragged()) frames = std::min(frames, ceil_div(kRaggedValues, state.field->spec().pad_to));
  if (own.axis) pieces.shape[*own.axis] = std::clamp<std::int64_t>(frames / own.steps(), 1, pieces.shape[*own.axis]);
  if (own.step_axis) pieces.shape[*own.step_axis] = std::min(frames, pieces.shape[*own.step_axis]);
  for (const std::int64_t extent : pieces.shape) pieces.key = math::random64(pieces.key, extent);
  return pieces;
}

const std::byte* RegionReader::locate(State& state, std::size_t variable, std::size_t part, const Coordinates& place,
                                      bool waits) {
  const State::Pieces& pieces = pieces_of(state, variable, part);
  const StoredArray& array = pieces.part->array;
  PieceCache::Key key{pieces.key, 0};
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    const std::int64_t extent = pieces.shape[axis];
    const std::int64_t index = place[axis] / extent;
    box_[axis] = {index * extent, std::min((index + 1) * extent, array.shape[axis])};
    key.piece = key.piece * array.shape[axis] + index;
  }
  if (!piece_ || key != piece_key_) {
    piece_.reset();
    piece_ = cache_->get(key, readers_[(state.first_reader + variable) % readers_.size()], array, box_,
                         pieces.part->axis, waits);
    piece_key_ = key;
    if (!piece_) return nullptr;
  }
  const std::byte* record = piece_->records().first;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    record += (place[axis] - box_[axis].begin) * piece_->records().strides[axis];
  }
  return record;
}

std::int64_t RegionReader::ragged_length(State& state, std::size_t variable, std::size_t part, std::int64_t frame) {
  const Variable& stored = state.field->source().variables()[variable];
  const Part& own = stored.parts()[part];
  Coordinates place{};
  if (own.axis) place[*own.axis] = stored.in_part(part, frame) / own.steps();
  if (own.step_axis) place[*own.step_axis] = stored.in_part(part, frame) % own.steps();
  return static_cast<std::int64_t>(ragged_row_at(locate(state, variable, part, place, true)).length);
}

const SampleCut& RegionReader::cut_for(State& state, std::int64_t frame) {
  const Field& field = *state.field;
  frames_.clear();
  for (const Variable& variable : field.source().variables()) {
    const std::size_t part = variable.part_of(frame);
    const bool is_ragged = variable.parts()[part].array.is_ragged();
    frames_.push_back({&variable.parts()[is_ragged ? part : variable.first_alike(part)],
                       is_ragged ? ragged_length(state, frames_.size(), part, frame) : 1});
  }
  if (state.cut && frames_ == state.frames) return *state.cut;
  state.frames = frames_;
  return state.cut.emplace(field.source(), field.spec(), frames_);
}

std::int64_t RegionReader::list_regions(State& state, std::int64_t row, const Patch& patch) {
  const Field& field = *state.field;
  const std::int64_t frame = field.source().frame_of(row);
  const SampleCut& cut = cut_for(state, frame);
  regions_.clear();
  if (cut.is_empty()) return 0;
  const std::size_t axes = cut.shape().size();
  Coordinates corner{};
  Coordinates size{};
  std::ranges::copy(cut.shape(), size.begin());
  for (std::size_t back = 1; back <= field.source().patch().size(); ++back) {
    corner[axes - back] = patch.corner[kMostPatchAxes - back];
    size[axes - back] = patch.size[kMostPatchAxes - back];
  }
  if (field.spec().pad_to > 0) size[0] = field.kept_length(cut.shape(), row);
  if (field.spec().is_mask()) return field.spec().shape.empty() ? size[0] : field.spec().shape[0];
  cut.list_regions(field.source(), field.spec(), frame, corner, size, regions_);
  std::int64_t values = 1;
  for (std::size_t axis = 0; axis < axes; ++axis) values *= size[axis];
  return values;
}

// Of the piece that holds the region's value with the indices `done`. Gives false if it would have to wait.
template <class Visit>
bool RegionReader::visit_piece(State& state, const Region& region, const Coordinates& done, bool waits, Visit& visit) {
  const Part& part = state.field->source().variables()[region.variable].parts()[region.part];
  const StoredArray& array = part.array;
  const std::size_t axes = array.shape.size();
  Coordinates place{};
  for (std::size_t axis = 0; axis < axes; ++axis)
    place[axis] = region.along[axis].first + done[axis] * region.along[axis].step;
  const std::byte* first = locate(state, region.variable, region.part, place, waits);
  if (first == nullptr) return false;
  first = array.is_ragged() ? ragged_row_at(first).items : first + array.record.offset;

  std::array<Loop, kMostAxes + 1> loops;
  std::size_t used = 0;
  std::int64_t target = region.place;
  std::int64_t inner_stride = array.record.scalar.bytes;
  for (std::size_t axis = region.axes; axis-- > 0;) {
    const Region::Axis& along = region.along[axis];
    std::int64_t count = along.count;
    std::int64_t stride = array.is_ragged() && axis == axes ? array.item_bytes : inner_stride;
    if (axis < axes) {
      stride = piece_->records().strides[axis];
      count = count_before(along, box_[axis].end) - done[axis];
      target += done[axis] * along.stride;
    } else {
      first += along.first * stride;
      const std::size_t behind = region.axes - axis;
      if (behind <= array.inner_shape.size()) inner_stride *= array.inner_shape[array.inner_shape.size() - behind];
    }
    if (count > 1) loops[used++] = {count, along.step * stride, along.stride};
  }
  if (used == 0) loops[used++] = {1, 0, 1};
  const StoredSample stored{&part, frame_at(part, place), first, nullptr,
                            array.is_ragged() ? nullptr : piece_->records().holes};
  auto visit_run = [&](const std::byte* run, std::int64_t to, const Loop& loop) { visit(stored, run, to, loop); };
  run_loops(std::span(loops).first(arrange(std::span(loops).first(used))), first, target, visit_run);
  return true;
}

// Calls visit(stored values, first, place, loop). A piece that another thread is decoding comes last, so that threads
// with overlapping regions decode side by side.
template <class Visit>
void RegionReader::for_each_run(State& state, const Region& region, Visit visit) {
  const std::size_t axes = state.field->source().variables()[region.variable].parts()[region.part].array.shape.size();
  Coordinates done{};
  put_off_.clear();
  for (std::size_t turning = 1; turning > 0;) {
    if (!visit_piece(state, region, done, false, visit)) put_off_.push_back(done);
    for (turning = axes; turning > 0; done[--turning] = 0) {
      const Region::Axis& along = region.along[turning - 1];
      done[turning - 1] = count_before(along, box_[turning - 1].end);
      if (done[turning - 1] < along.count) break;
    }
  }
  for (const Coordinates& later : put_off_) visit_piece(state, region, later, true, visit);
}

StoredSample RegionReader::read(const Field& field, std::int64_t row, const Patch& patch) {
  State& state = state_of(field);
  auto* values = reinterpret_cast<double*>(values_.data());
  const std::span sample(values, static_cast<std::size_t>(list_regions(state, row, patch)));
  if (field.spec().is_mask()) std::ranges::fill(sample, 1);
  const auto unpack = [&](const StoredSample& stored, const std::byte* first, std::int64_t place, const Loop& loop) {
    if (loop.to == 1) return field.unpack_run(stored, first, loop.from, {values + place, values + place + loop.count});
    std::array<double, 256> some;
    for_each_piece({0, loop.count}, std::ssize(some), [&](Range range) {
      field.unpack_run(stored, first + range.begin * loop.from, loop.from, std::span(some).first(range.size()));
      for (std::int64_t i = range.begin; i < range.end; ++i) values[place + i * loop.to] = some[i - range.begin];
    });
  };
  for (const Region& region : regions_) for_each_run(state, region, unpack);
  StoredSample whole = at_step_0(field.source(), row);
  whole.unpacked = sample;
  return whole;
}

StoredSample RegionReader::gather(const Field& field, std::int64_t row, const Patch& patch) {
  StoredSample whole = at_step_0(field.source(), row);
  const StoredArray& array = whole.part->array;
  if (field.spec().pad_to > 0 || array.record.scalar.is_text()) return read(field, row, patch);
  State& state = state_of(field);
  const std::int64_t count = list_regions(state, row, patch);
  const auto is_alike = [&](const Region& region) {
    return unpack_alike(field.source().variables()[region.variable].parts()[region.part].array, array);
  };
  if (!std::ranges::all_of(regions_, is_alike)) return read(field, row, patch);

  const std::int64_t bytes = array.record.scalar.bytes;
  const auto copy = std::array{copy_run<1>, copy_run<2>, copy_run<4>, copy_run<8>}.at(
      std::countr_zero(static_cast<std::uint64_t>(bytes)));
  bool has_holes = false;
  const auto visit = [&](const StoredSample& stored, const std::byte* first, std::int64_t place, const Loop& loop) {
    has_holes = has_holes || stored.holes != nullptr;
    copy(first, loop, values_.data() + place * bytes);
  };
  for (const Region& region : regions_) for_each_run(state, region, visit);
  if (has_holes) return read(field, row, patch);
  gathered_ = {1, {count}, {bytes}};
  whole.first = values_.data();
  whole.walk = &gathered_;
  return whole;
}

void RegionReader::for_each_stored_run(const Field& field, std::int64_t row, const Patch& patch,
                                       const std::function<void(const StoredSample&)>& visit) {
  State& state = state_of(field);
  list_regions(state, row, patch);
  for (Region region : regions_) {
    const auto visit_run = [&](StoredSample stored, const std::byte* first, std::int64_t /*place*/, const Loop& loop) {
      const Walk walk{1, {loop.count}, {loop.from}};
      stored.first = first;
      stored.walk = &walk;
      visit(stored);
    };
    // A step at a time, so that each run has one row.
    Region::Axis only{0, 1, 1, 0};
    const auto time = field.source().variables()[region.variable].parts()[region.part].time_axis();
    Region::Axis& steps = time ? region.along[*time] : only;
    for (std::int64_t left = std::exchange(steps.count, 1); left > 0; --left, steps.first += steps.step) {
      for_each_run(state, region, visit_run);
    }
  }
}

}  // namespace tutti::io
