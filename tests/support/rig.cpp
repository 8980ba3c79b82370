#include "tests/support/rig.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstring>

#include "runtime/base/range.h"
#include "runtime/math/half.h"
#include "runtime/ops/elementwise.h"
#include "runtime/passes/verify.h"

namespace tutti::test {
namespace {

constexpr std::byte kPoison{0xff};  // NaN in every floating-point dtype
constexpr std::size_t kGuardBytes = 64;

template <class Body>
void with_stored_type(DType dtype, Body body) {
  if (dtype == DType::i32) return body(std::int32_t{});
  if (dtype == DType::u8) return body(std::uint8_t{});
  math::with_stored_float_type(dtype, body);
}

}  // namespace

Place Rig::reserve(Region region, std::size_t bytes) {
  std::vector<std::byte>& image = images_[region];
  const Place place{region, image.size()};
  guards_.push_back({region, place.offset + bytes});
  image.resize(round_up(place.offset + bytes + kGuardBytes, kAlignment), kPoison);
  return place;
}

TensorId Rig::result(const TensorType& type) {
  return graph_.add_tensor(type, reserve(Region::exchange, type.bytes()));
}

TensorId Rig::input(const TensorType& type, const Values& values) {
  const TensorId id = result(type);
  write(id, values);
  return id;
}

TensorId Rig::parameter(const TensorType& type, const Values& values) {
  const TensorId id =
      graph_.add_parameter(type, reserve(Region::parameters, type.bytes()), reserve(Region::gradients, type.bytes()));
  write(id, values);
  return id;
}

TensorId Rig::control(const ops::StepControl& control) {
  const TensorId id = result(ops::StepControl::type());
  write_control(id, control);
  return id;
}

TensorId Rig::keep(TensorId id) {
  const TensorId kept = result(graph_.type(id));
  graph_.add_node(make_op<ops::Sum>(), {id}, {kept});
  return kept;
}

TensorId Rig::copy_to_arena(TensorId id) { return graph_.apply(make_op<ops::Sum>(), {id}, graph_.type(id)); }

void Rig::write(TensorId id, const Values& values) {
  const Tensor& tensor = graph_.tensor(id);
  REQUIRE(std::ssize(values) == tensor.type.count());
  with_stored_type(tensor.type.dtype, [&]<class T>(T) {
    T* stored = reinterpret_cast<T*>(images_[tensor.place.region].data() + tensor.place.offset);
    for (std::int64_t i = 0; i < std::ssize(values); ++i)
      stored[tensor.type.memory_index(i)] = T(static_cast<math::Wide<T>>(values[i]));
  });
}

void Rig::write_control(TensorId id, const ops::StepControl& control) {
  const Place& place = graph_.tensor(id).place;
  std::memcpy(images_[place.region].data() + place.offset, &control, sizeof(control));
}

Values Rig::read(TensorId id) const {
  const Tensor& tensor = graph_.tensor(id);
  REQUIRE(tensor.place.region != Region::arena);
  Values values(tensor.type.count());
  with_stored_type(tensor.type.dtype, [&]<class T>(T) {
    const T* stored = reinterpret_cast<const T*>(images_[tensor.place.region].data() + tensor.place.offset);
    for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = stored[tensor.type.memory_index(i)];
  });
  return values;
}

void Rig::compile() {
  verify(graph_);
  const ArenaPlan plan = plan_arena(graph_);
  program_ = std::make_unique<Program>(graph_, plan, *device_);
  reserve(Region::arena, plan.bytes);
  reserve(Region::workspace, program_->workspace_bytes());
  RegionBases bases;
  for (std::size_t region = 0; region < kRegionCount; ++region) {
    memory_.values[region] = device_->allocate(images_.values[region].size());
    bases.values[region] = memory_.values[region].get();
  }
  program_->bind(bases);
}

void Rig::run() {
  if (!program_) compile();
  for (const Region scratch : {Region::arena, Region::workspace}) {
    std::memset(images_[scratch].data(), static_cast<int>(kPoison), images_[scratch].size());
  }
  for (std::size_t region = 0; region < kRegionCount; ++region) {
    const std::vector<std::byte>& image = images_.values[region];
    if (!image.empty()) device_->upload(memory_.values[region].get(), image.data(), image.size());
  }
  program_->run();
  for (std::size_t region = 0; region < kRegionCount; ++region) {
    std::vector<std::byte>& image = images_.values[region];
    if (!image.empty()) device_->download(image.data(), memory_.values[region].get(), image.size());
  }
  const bool guards_untouched = std::ranges::all_of(guards_, [&](const Place& guard) {
    const std::byte* start = images_[guard.region].data() + guard.offset;
    return std::all_of(start, start + kGuardBytes, [](std::byte value) { return value == kPoison; });
  });
  CHECK(guards_untouched);
}

}  // namespace tutti::test
