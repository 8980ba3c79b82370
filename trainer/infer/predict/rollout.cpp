#include "trainer/infer/predict/rollout.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <set>

#include "runtime/base/error.h"
#include "trainer/infer/predict/field_axes.h"

namespace tutti::predict {
namespace {

bool gives_values(const Output& output) { return output.target && !output.target->holds_classes; }

// Under a captured loss, an output is in the normalised units of what it is compared with.
Normalisation scale_of(const Output& output, const DataSpec& data) {
  if (!output.target || output.has_target_units) return output.head.normalisation;
  const Shape& stored = data.earlier.sample_shapes.at(output.target->name);
  const bool is_one_of_its_steps = element_count(stored) > element_count(output.head.shape);
  return normalisation_of(*output.target, axes_from(stored, is_one_of_its_steps ? 1 : 0));
}

bool changes_with_time(const io::Source& source, const io::FieldSpec& spec) {
  return !spec.is_constant && source.has_frame_for_each_anchor();
}

// The files' later values would be the very truth that the model is to forecast.
void refuse_to_read_target(const DataSpec& data, const io::FieldSpec& input, const std::string& variable) {
  for (const io::FieldSpec& field : data.fields) {
    const bool is_later = std::ranges::max(steps_taken(field)) > std::ranges::max(steps_taken(input));
    if (field.is_input() || !is_later || std::ranges::count(field.variables(), variable, variable_name) == 0) continue;
    reject(
        "--rollout would read the later steps of '{}' from the files, though the model is trained on them as {}. "
        "Classes cannot be fed back; a captured model's output can, if it has the name of its field",
        variable, field.key);
  }
}

}  // namespace

// Where some fields hold each stored value.
class Rollout::Places {
 public:
  struct Place {
    std::int32_t field = -1;
    std::uint32_t index = 0;
  };
  using Frame = std::vector<Place>;

  void add(std::size_t field, const io::Source& source, const io::FieldSpec& spec) {
    std::vector<std::vector<Frame*>> frames;
    for (const io::VariableSpec& variable : spec.variables()) {
      frames.emplace_back();
      for (const std::int64_t step : steps_taken(spec))
        frames.back().push_back(&frames_[variable_name(variable)][step]);
    }
    for (std::uint32_t index = 0; const ValueOrigin origin : origins_of(source, spec)) {
      Frame& frame = *frames[origin.variable][origin.step];
      if (frame.size() <= origin.offset) frame.resize(origin.offset + 1);
      frame[origin.offset] = {static_cast<std::int32_t>(field), index++};
    }
  }

  // By step.
  [[nodiscard]] const std::map<std::int64_t, Frame>& of(const io::VariableSpec& variable) const {
    const auto found = frames_.find(variable_name(variable));
    return found == frames_.end() ? none_ : found->second;
  }

  static Place find(const std::map<std::int64_t, Frame>& frames, std::int64_t step, std::uint32_t offset) {
    const auto frame = frames.find(step);
    return frame == frames.end() || offset >= frame->second.size() ? Place{} : frame->second[offset];
  }

 private:
  std::map<std::string, std::map<std::int64_t, Frame>> frames_;
  std::map<std::int64_t, Frame> none_;
};

Rollout::Rollout(const InferenceModel& model, const InferenceData& data, const std::vector<Output>& outputs,
                 std::int64_t rounds)
    : model_(model),
      outputs_(outputs),
      rounds_(rounds),
      moves_(model.inputs().size()),
      last_(moves_.size()),
      cells_(moves_.size()),
      was_missing_(moves_.size()) {
  if (data.sources().front()->samples().rules.patches || data.augmentation().crop_size) {
    reject(
        "--rollout needs the model to see whole samples, but it was trained on patches or crops. If it suits other "
        "sizes, remove those with --set, and give data.sample_shapes");
  }
  bool has_steps = false;
  for (const Output& output : outputs) {
    output_scales_.push_back(scale_of(output, model.spec().data));
    has_steps |= gives_values(output) && output.target && !output.target->steps.empty();
  }
  has_steps |= std::ranges::any_of(model.inputs(), [](const auto& input) { return !input.field.steps.empty(); });
  has_steps ? feed_by_steps(data) : feed_by_shape();
  for (ExtraField& forcing : forcings_) {
    Shape& steps = forcing.spec.steps;
    std::ranges::sort(steps);
    steps.erase(std::ranges::unique(steps).begin(), steps.end());
  }
}

// Without steps, the target is taken for the next input.
void Rollout::feed_by_shape() {
  const auto long_axes = [](Shape shape) {
    std::erase(shape, 1);
    return shape;
  };
  std::vector<std::pair<std::size_t, std::size_t>> pairs;
  for (std::size_t input = 0; input < moves_.size(); ++input) {
    const InferenceModel::Input& taken = model_.inputs()[input];
    for (std::size_t output = 0; output < outputs_.size() && !taken.ids && !taken.field.is_constant; ++output) {
      const Shape& given = outputs_[output].head.shape;
      const bool fits = long_axes(given) == long_axes(taken.sample) || given == Shape{element_count(taken.sample)};
      if (fits && gives_values(outputs_[output])) pairs.emplace_back(input, output);
    }
  }
  if (pairs.size() != 1) {
    reject(
        "--rollout cannot tell what to feed back: no field has 'steps', and {} output of values has an input's shape. "
        "Train a target with later steps of the input's datasets",
        pairs.empty() ? "no" : "more than one");
  }
  const auto [input, output] = pairs.front();
  moves_[input].push_back({Origin::output, output, 0, 0, 0, element_count(outputs_[output].head.shape)});
  cell_count_ = element_count(model_.inputs()[input].sample);
  cells_[input].resize(cell_count_);
  std::iota(cells_[input].begin(), cells_[input].end(), 0);
}

void Rollout::feed_by_steps(const InferenceData& data) {
  Places given;
  std::map<std::string, Shape> cell_numbers;
  std::map<std::string, std::int64_t> latest;  // by variable
  for (std::size_t input = 0; input < moves_.size(); ++input) {
    const io::FieldSpec& spec = model_.inputs()[input].field;
    if (!changes_with_time(*data.sources()[input], spec)) continue;
    if (spec.pad_to > 0) reject("--rollout cannot move {} on in time, since it is padded", spec.key);
    if (!model_.inputs()[input].ids) given.add(input, *data.sources()[input], spec);
    number_cells(input, data, cell_numbers);
    for (const io::VariableSpec& variable : spec.variables()) {
      const std::int64_t step = std::ranges::max(steps_taken(spec));
      std::int64_t& known = latest.try_emplace(variable_name(variable), step).first->second;
      known = std::max(known, step);
    }
  }
  Places predicted;
  std::set<std::int64_t> strides;
  for (std::size_t output = 0; output < outputs_.size(); ++output) {
    if (!gives_values(outputs_[output])) continue;
    const io::FieldSpec target = outputs_[output].target.value_or(io::FieldSpec{});
    bool is_fed_back = false;
    for (const io::VariableSpec& variable : target.variables()) {
      const auto input = latest.find(variable_name(variable));
      if (input == latest.end() || std::ranges::max(steps_taken(target)) <= input->second) continue;
      strides.insert(std::ranges::max(steps_taken(target)) - input->second);
      is_fed_back = true;
    }
    if (is_fed_back) predicted.add(output, *data.survey_first_file(target), target);
  }
  if (strides.empty()) {
    reject("--rollout has nothing to feed back: no output is known to be a later step of one of the inputs' datasets");
  }
  stride_ = *strides.rbegin();
  for (std::size_t input = 0; input < moves_.size(); ++input) {
    if (changes_with_time(*data.sources()[input], model_.inputs()[input].field))
      plan_input(input, data, predicted, given);
  }
}

// `numbers` has those given so far, by variable and offset.
void Rollout::number_cells(std::size_t input, const InferenceData& data, std::map<std::string, Shape>& numbers) {
  const io::FieldSpec& spec = model_.inputs()[input].field;
  std::vector<Shape*> frames;
  for (const io::VariableSpec& variable : spec.variables()) frames.push_back(&numbers[variable_name(variable)]);
  for (const ValueOrigin origin : origins_of(*data.sources()[input], spec)) {
    Shape& frame = *frames[origin.variable];
    if (frame.size() <= origin.offset) frame.resize(origin.offset + 1, -1);
    if (frame[origin.offset] < 0) frame[origin.offset] = cell_count_++;
    cells_[input].push_back(frame[origin.offset]);
  }
}

void Rollout::plan_input(std::size_t input, const InferenceData& data, const Places& predicted, const Places& given) {
  const io::FieldSpec& spec = model_.inputs()[input].field;
  const std::vector<io::VariableSpec> variables = spec.variables();
  const Shape steps = steps_taken(spec);
  std::vector<const std::map<std::int64_t, Places::Frame>*> ahead;
  std::vector<const std::map<std::int64_t, Places::Frame>*> behind;
  for (const io::VariableSpec& variable : variables) {
    ahead.push_back(&predicted.of(variable));
    behind.push_back(&given.of(variable));
  }
  std::map<std::pair<std::size_t, std::int64_t>, std::size_t> forcings;  // by variable and step
  std::int64_t to = 0;
  for (const auto [offset, variable, step_index] : origins_of(*data.sources()[input], spec)) {
    const std::int64_t step = steps[step_index];
    const auto is_there = [&, offset = offset](const auto& frame) {
      return Places::find(*ahead[variable], frame.first, offset).field >= 0;
    };
    if (const auto old = Places::find(*behind[variable], step + stride_, offset); old.field >= 0) {
      add_move(input, {Origin::input, static_cast<std::size_t>(old.field), 0, old.index, to++, 1});
    } else if (const auto fresh = Places::find(*ahead[variable], step + stride_, offset); fresh.field >= 0) {
      add_move(input, {Origin::output, static_cast<std::size_t>(fresh.field), 0, fresh.index, to++, 1});
    } else if (std::ranges::any_of(*ahead[variable], is_there)) {
      reject(
          "--rollout moves on by {} steps, so {} then needs '{}' at step {}, which is neither an input nor predicted. "
          "Train with steps that follow on, such as [-1, 0] and 1",
          stride_, spec.key, variable_name(variables[variable]), step + stride_);
    } else {
      const auto [forcing, is_new] = forcings.try_emplace({variable, step});
      if (is_new) forcing->second = forcing_of(input, variable, data);
      for (std::int64_t round = 1; is_new && round < rounds_; ++round) {
        forcings_[forcing->second].spec.steps.push_back(step + round * stride_);
      }
      add_move(input, {Origin::forcing, forcing->second, step, offset, to++, 1});
    }
  }
}

// The variable's frames as they are stored.
std::size_t Rollout::forcing_of(std::size_t input, std::size_t variable, const InferenceData& data) {
  const io::FieldSpec& field = model_.inputs()[input].field;
  const io::VariableSpec wanted = field.variables()[variable];
  const auto known = std::ranges::find_if(forcings_, [&](const ExtraField& each) {
    return each.beside == input && each.spec.dataset == wanted.dataset && each.spec.member == wanted.member;
  });
  if (known != forcings_.end()) return known - forcings_.begin();
  if (!std::ranges::all_of(outputs_, gives_values)) {
    refuse_to_read_target(model_.spec().data, field, variable_name(wanted));
  }
  io::FieldSpec spec;
  spec.name = spec.section = field.name;
  spec.key = field.key;
  spec.dataset = wanted.dataset;
  spec.member = wanted.member;
  spec.unit = field.unit;
  spec.groups = field.groups;
  spec.sample_axis = field.sample_axis;
  spec.step_axis = field.step_axis;
  spec.steps_add_axis = true;
  if (!field.fill.empty()) spec.fill = {NAN};
  forcings_.push_back({std::move(spec), input});
  forcing_lengths_.push_back(
      element_count(data.sources()[input]->variables()[variable].parts().front().sample_shape()));
  return forcings_.size() - 1;
}

void Rollout::add_move(std::size_t input, Move move) {
  std::vector<Move>& moves = moves_[input];
  if (!moves.empty()) {
    Move& last = moves.back();
    if (std::tuple(last.origin, last.index, last.step, last.from + last.count) ==
        std::tuple(move.origin, move.index, move.step, move.from)) {
      ++last.count;
      return;
    }
  }
  moves.push_back(move);
}

void Rollout::store(std::size_t input, double raw, std::int64_t index, std::byte* values) const {
  const InferenceModel::Input& taken = model_.inputs()[input];
  if (const std::optional<IdRange>& ids = taken.ids) {
    const double id = raw - static_cast<double>(taken.field.first_class);
    if (id != std::floor(id) || id < static_cast<double>(ids->lowest) || id >= static_cast<double>(ids->rows)) {
      reject("a later step of {} holds {}, which is none of {}", taken.field.key, raw, ids->meaning());
    }
    reinterpret_cast<std::int32_t*>(values)[index] = static_cast<std::int32_t>(id);
    return;
  }
  with_float_type(model_.dtype(), [&]<class T>(T) {
    reinterpret_cast<T*>(values)[index] = static_cast<T>(taken.normalisation.apply(raw, index));
  });
}

// Notes what is missing, and fills it in as the loader would have.
template <class T>
void Rollout::take_input(std::size_t input, const io::Batch& batch, InferenceReplica& replica) {
  const InferenceModel::Input& taken = model_.inputs()[input];
  const Normalisation& scale = taken.normalisation;
  const std::int64_t samples = batch.positions.size();
  const std::int64_t length = element_count(taken.sample);
  const std::byte* first = batch.tensors[input].get();
  last_[input].assign(first, first + replica.input(input).first(samples).size());
  was_missing_[input].assign(samples * length, 0);
  const bool may_lack = !taken.ids && !scale.fill.empty();
  for (std::int64_t sample = 0, place = 0; sample < samples; ++sample) {
    for (std::int64_t i = 0; i < length; ++i, ++place) {
      if (may_lack && std::isnan(reinterpret_cast<const T*>(first)[place])) {
        was_missing_[input][place] = 1;
        store(input, scale.fill[scale.channel(i)], place, last_[input].data());
      } else if (!cells_[input].empty()) {
        has_value_[sample * cell_count_ + cells_[input][i]] = 1;
      }
    }
  }
}

template <class T>
void Rollout::make_input(std::size_t input, std::int64_t round, const io::Batch& batch,
                         const InferenceReplica& replica) {
  const Normalisation& own_scale = model_.inputs()[input].normalisation;
  const std::int64_t length = element_count(model_.inputs()[input].sample);
  const auto put = [&](double raw, bool is_missing, std::int64_t place) {
    is_missing_[input][place] = is_missing ? 1 : 0;
    const bool is_filled = is_missing && !own_scale.fill.empty();
    store(input, is_filled ? own_scale.fill[own_scale.channel(place % length)] : raw, place, next_[input].data());
  };
  for (const auto& [origin, index, step, from, to, count] : moves_[input]) {
    for (std::int64_t sample = 0, place = to; sample < batch.positions.size(); ++sample, place += length) {
      if (origin == Origin::forcing) {
        const Shape& steps = forcings_[index].spec.steps;
        const std::int64_t frame = std::ranges::lower_bound(steps, step + round * stride_) - steps.begin();
        const double* values = reinterpret_cast<const double*>(batch.tensors[moves_.size() + index].get()) +
                               (sample * std::ssize(steps) + frame) * forcing_lengths_[index] + from;
        for (std::int64_t i = 0; i < count; ++i) put(values[i], std::isnan(values[i]), place + i);
        continue;
      }
      const bool is_output = origin == Origin::output;
      const InferenceReplica::Rows rows = is_output ? replica.output(outputs_[index].index) : replica.input(index);
      const T* values =
          reinterpret_cast<const T*>((is_output ? rows.data : last_[index].data()) + sample * rows.row_bytes);
      const Normalisation& scale = is_output ? output_scales_[index] : model_.inputs()[index].normalisation;
      const std::int64_t first = is_output ? 0 : sample * element_count(model_.inputs()[index].sample) + from;
      for (std::int64_t i = 0; i < count; ++i) {
        const bool is_missing = is_output ? has_value_[sample * cell_count_ + cells_[input][to + i]] == 0
                                          : was_missing_[index][first + i] != 0;
        put(scale.undo(values[from + i], from + i), is_missing, place + i);
      }
    }
  }
}

void Rollout::advance(std::int64_t round, const io::Batch& batch, InferenceReplica& replica) {
  with_float_type(model_.dtype(), [&]<class T>(T) {
    if (round == 0) {
      has_value_.assign(batch.positions.size() * cell_count_, 0);
      for (std::size_t input = 0; input < last_.size(); ++input) take_input<T>(input, batch, replica);
      return;
    }
    next_ = last_;
    is_missing_ = was_missing_;
    for (std::size_t input = 0; input < last_.size(); ++input) make_input<T>(input, round, batch, replica);
    std::swap(last_, next_);
    std::swap(was_missing_, is_missing_);
  });
  for (std::size_t input = 0; input < last_.size(); ++input) std::ranges::copy(last_[input], replica.input(input).data);
}

}  // namespace tutti::predict
