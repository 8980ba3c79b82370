#include "trainer/diagnostics/report/last_state.h"

#include <map>

#include "trainer/infer/predict/field_axes.h"

namespace tutti {
namespace {

// Calls visit(the value's index, its variable, its offset in a frame, its step), unless the samples are cropped.
template <class Visit>
void for_each_origin(const io::Split& split, std::size_t index, Visit visit) {
  const io::Field& field = split.fields()[index];
  if (!field.source().patch().empty() || field.spec().pad_to > 0) return;
  const std::vector<predict::ValueOrigin> origins = predict::origins_of(field.source(), field.spec());
  if (std::ssize(origins) != element_count(split.sample_shape(index))) return;
  std::vector<std::string> names;
  for (const io::VariableSpec& variable : field.spec().variables()) names.push_back(predict::variable_name(variable));
  const Shape steps = predict::steps_taken(field.spec());
  for (std::uint32_t value = 0; const auto& [offset, variable, step] : origins) {
    visit(value++, names[variable], offset, steps[step]);
  }
}

LastState earlier_step(const io::Split& split, const std::vector<std::size_t>& inputs, std::size_t target) {
  struct Latest {
    LastState::Place place;
    std::int64_t step = 0;
  };
  std::map<std::string, std::vector<Latest>> frames;
  const std::int64_t first_step = std::ranges::min(predict::steps_taken(split.fields()[target].spec()));
  for (const std::size_t input : inputs) {
    for_each_origin(split, input, [&](std::uint32_t value, const auto& name, std::uint32_t offset, std::int64_t step) {
      if (step >= first_step) return;
      std::vector<Latest>& frame = frames[name];
      if (frame.size() <= offset) frame.resize(offset + 1);
      Latest& latest = frame[offset];
      if (latest.place.input < 0 || step > latest.step) latest = {{static_cast<std::int32_t>(input), value}, step};
    });
  }
  LastState state{{}, true};
  if (frames.empty()) return state;
  for_each_origin(split, target, [&](std::uint32_t /*value*/, const auto& name, std::uint32_t offset, auto /*step*/) {
    const std::vector<Latest>& frame = frames[name];
    state.places.push_back(offset < frame.size() ? frame[offset].place : LastState::Place{});
  });
  return state;
}

}  // namespace

LastState find_last_state(const io::Split& split, std::size_t target) {
  std::vector<std::size_t> inputs;
  for (std::size_t index = 0; index < split.fields().size(); ++index) {
    const io::Field& field = split.fields()[index];
    if (field.spec().is_input() && field.use().dtype != DType::i32 && !field.spec().is_mask()) inputs.push_back(index);
  }
  const auto has_steps = [&](std::size_t index) { return !split.fields()[index].spec().steps.empty(); };
  if (has_steps(target) || std::ranges::any_of(inputs, has_steps)) return earlier_step(split, inputs, target);

  const Shape shape = split.sample_shape(target);
  std::erase_if(inputs, [&](std::size_t input) { return split.sample_shape(input) != shape; });
  LastState state;
  for (std::uint32_t value = 0; inputs.size() == 1 && value < element_count(shape); ++value) {
    state.places.push_back({static_cast<std::int32_t>(inputs[0]), value});
  }
  return state;
}

}  // namespace tutti
