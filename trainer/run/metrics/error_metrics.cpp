// RMSE, MAE and the relative L2 error, in the files' units.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <set>

#include "trainer/run/metrics/metric.h"
#include "trainer/run/metrics/normalisation.h"

namespace tutti {
namespace {

// One axis of a row-major sample. The default stands for none.
struct SampleAxis {
  std::int64_t length = 1;
  std::int64_t stride = kMaxElements;

  [[nodiscard]] std::int64_t index_of(std::int64_t value) const { return value / stride % length; }
};

SampleAxis target_axis(const MetricSetting& setting, std::int64_t axis, const char* key) {
  const Shape& shape = setting.resolved.target_shape;
  if (axis < -std::ssize(shape) || axis >= std::ssize(shape))
    reject("{}.{} is {}, but the target's samples have shape {}", setting.spec.label, key, axis, to_string(shape));
  const auto index = static_cast<std::size_t>(axis < 0 ? axis + std::ssize(shape) : axis);
  return {shape[index], element_count(axes_from(shape, index + 1))};
}

bool keeps_stored_axes(const io::FieldSpec& field) {
  const auto drops_axis = [](const io::Slice& slice) { return slice.kind == io::Slice::Kind::index; };
  return field.transpose.empty() && field.shape.empty() && std::ranges::none_of(field.select, drops_axis);
}

// Where the field or the output shows it. Two axes may be a grid as well as [steps, features].
std::optional<std::int64_t> find_variable_axis(const MetricSetting& setting) {
  const io::FieldSpec& field = setting.resolved.target;
  if (setting.spec.variable_axis) return setting.spec.variable_axis;
  if (field.mean.size() > 1 || field.deviation.size() > 1) return field.channel_axis;
  const std::int64_t first = field.steps_add_axis ? 1 : 0;
  if (keeps_stored_axes(field) && !field.members.empty()) return -1;
  if (keeps_stored_axes(field) && !field.joined.empty()) return first;
  const Shape& shape = setting.resolved.target_shape;
  const std::int64_t axes = std::ssize(shape) - first;
  const bool is_clear =
      (first == 0 || keeps_stored_axes(field)) && shape == setting.output().sample && (axes == 1 || axes > 2);
  return is_clear ? std::optional(first) : std::nullopt;
}

SampleAxis variable_axis(const MetricSetting& setting) {
  constexpr std::int64_t kMostUnasked = 256;
  const std::optional<bool> wanted = setting.spec.by_variable;
  const std::optional<std::int64_t> axis = wanted.value_or(true) ? find_variable_axis(setting) : std::nullopt;
  if (!axis && wanted.value_or(false)) {
    reject("{} cannot tell which axis of the shape {} holds the variables. Set its variable_axis", setting.spec.label,
           to_string(setting.resolved.target_shape));
  }
  const SampleAxis found = axis ? target_axis(setting, *axis, "variable_axis") : SampleAxis{};
  return wanted || setting.spec.variable_axis || found.length <= kMostUnasked ? found : SampleAxis{};
}

// Those of the datasets or members, or else numbers.
std::vector<std::string> variable_names(const io::FieldSpec& field, std::int64_t count) {
  std::vector<std::string> names;
  for (const io::VariableSpec& variable : field.variables())
    names.push_back(variable.member.empty() ? variable.dataset : variable.member);
  const bool is_in_order = field.select.empty() && std::ssize(names) == count;
  if (is_in_order && std::set(names.begin(), names.end()).size() == names.size()) return names;
  names.clear();
  while (std::ssize(names) < count) names.push_back(std::to_string(names.size()));
  return names;
}

// Counted in steps from the latest that an input has.
std::vector<std::string> lead_names(const MetricSetting& setting) {
  const io::FieldSpec& field = setting.resolved.target;
  if (!field.steps_add_axis || !keeps_stored_axes(field) ||
      setting.resolved.target_shape[0] != std::ssize(field.steps)) {
    reject("{} goes by lead_time, which needs the time steps on the first axis of {}. Give it a list as 'steps'",
           setting.spec.label, field.key);
  }
  std::optional<std::int64_t> latest;
  for (const io::FieldSpec& input : setting.run.spec->data.fields) {
    if (!input.is_input() || input.is_constant) continue;
    const std::int64_t last = input.steps.empty() ? 0 : std::ranges::max(input.steps);
    // An input that reaches as far as the target is a forcing, and not the state that a forecast starts from.
    if (last < std::ranges::min(field.steps)) latest = std::max(latest.value_or(last), last);
  }
  std::vector<std::string> names;
  names.reserve(field.steps.size());
  for (const std::int64_t step : field.steps) names.push_back(fmt::format("lead_{}", step - latest.value_or(0)));
  return names;
}

// The area of a cell of a regular grid, up to a factor.
std::vector<double> cell_areas(const MetricSetting& setting, std::int64_t rows) {
  const std::vector<double>& given = setting.spec.latitudes;
  const DataSpec& data = setting.run.spec->data;
  if (data.loading.augmentation.crop_size || data.train.rules.patches)
    reject("{}.latitudes cannot follow crops or patches. Put the areas into a field, and name it as 'weights'",
           setting.spec.label);
  if (std::ssize(given) != rows && (given.size() != 2 || rows < 2)) {
    reject(
        "{}.latitudes has {} values, but its latitude_axis has {} rows. Give the first and the last, or one for each",
        setting.spec.label, given.size(), rows);
  }
  std::vector<double> areas(rows);
  for (std::int64_t row = 0; row < rows; ++row) {
    const double degrees =
        std::ssize(given) == rows
            ? given[row]
            : std::lerp(given[0], given[1], static_cast<double>(row) / static_cast<double>(rows - 1));
    areas[row] = std::cos(degrees * std::numbers::pi / 180);
  }
  return areas;
}

void check_compared_shapes(const MetricSetting& setting) {
  const auto squeezed = [](Shape shape) {
    std::erase(shape, 1);
    return shape;
  };
  const Shape output = squeezed(setting.output().sample);
  const Shape target = squeezed(setting.resolved.target_shape);
  const bool is_flat = (output.size() == 1 || target.size() == 1) && element_count(output) == element_count(target);
  if (output != target && !is_flat) setting.reject_shapes("a target value for each output value");
  if (const std::optional<std::size_t> field = setting.comparison().weights) {
    const Shape weights = squeezed(setting.run.fields[*field].sample);
    Shape given = setting.run.fields[*field].sample;
    while (!given.empty() && given[0] == 1) given.erase(given.begin());
    const Shape& whole = setting.resolved.target_shape;
    const bool fits = given.size() <= whole.size() && std::equal(given.rbegin(), given.rend(), whole.rbegin());
    if (!fits && element_count(weights) != element_count(target)) {
      reject("{}.weights has samples of shape {}, but needs one number, or the last axes of the target's shape {}",
             setting.spec.label, to_string(given), to_string(whole));
    }
  }
}

// Undoing a normalisation leaves this share of the mean where the files have 0.
double rounding_of_targets(const RunSpec& spec) {
  constexpr double kRoundings = 4;
  return kRoundings * (master_dtype(spec.precision) == DType::f64 ? std::numeric_limits<double>::epsilon()
                                                                  : double{std::numeric_limits<float>::epsilon()});
}

class ErrorMetric final : public MeanMetric {
 public:
  explicit ErrorMetric(const MetricSetting& setting)
      : kind_(setting.spec.kind),
        length_(element_count(setting.resolved.target_shape)),
        units_(normalisation_of(setting.resolved.target, setting.resolved.target_shape)),
        rounding_(rounding_of_targets(*setting.run.spec)),
        variables_(variable_axis(setting)) {
    constexpr std::int64_t kMostCells = 4096;
    const std::vector<std::string> leads = setting.spec.by_lead_time ? lead_names(setting) : std::vector<std::string>{};
    if (!leads.empty()) leads_ = target_axis(setting, 0, "by");
    if (!setting.spec.latitudes.empty()) {
      rows_ = target_axis(setting, setting.spec.latitude_axis, "latitude_axis");
      areas_ = cell_areas(setting, rows_.length);
    }
    if (cells() > kMostCells)
      reject("{} has {} parts, of at most {}. Leave one out of its 'by'", setting.spec.label, cells(), kMostCells);
    list_parts(setting, leads);
  }

  std::vector<double> finish(Communicator& communicator) override {
    std::vector<double> values = MeanMetric::finish(communicator);
    for (double& value : values) value = kind_ == MetricSpec::Kind::rmse ? std::sqrt(value) : value;
    return values;
  }

 private:
  // For each variable and lead time, both weighted. Under the relative L2 error, the base has the targets' squares, and
  // else it has 1 for each.
  enum Sum : std::uint8_t { kError, kBase, kSums };

  struct Part {
    Range variables, leads;
  };

  [[nodiscard]] std::int64_t cells() const { return variables_.length * leads_.length; }
  [[nodiscard]] std::int64_t sums_per_sample() const override { return cells() * kSums; }
  [[nodiscard]] bool needs_whole_samples() const override { return kind_ == MetricSpec::Kind::relative_l2; }

  void list_parts(const MetricSetting& setting, const std::vector<std::string>& leads) {
    const auto add_with_leads = [&](const std::string& name, Range variables) {
      names_.push_back(name);
      parts_.push_back({variables, {0, leads_.length}});
      for (std::int64_t lead = 0; lead < std::ssize(leads); ++lead) {
        names_.push_back(name + "/" + leads[lead]);
        parts_.push_back({variables, {lead, lead + 1}});
      }
    };
    add_with_leads(setting.spec.name, {0, variables_.length});
    if (variables_.length == 1) return;
    for (std::int64_t index = 0;
         const std::string& variable : variable_names(setting.resolved.target, variables_.length)) {
      add_with_leads(setting.spec.name + "/" + variable, {index, index + 1});
      ++index;
    }
  }

  void add_tile(const ComparedBatch& batch, std::int64_t sample, double* sums) override {
    const double* outputs = &batch.outputs[sample * length_];
    const double* targets = &batch.targets[sample * length_];
    const std::int64_t weight_count = std::ssize(batch.weights) / batch.samples;
    // Within a stretch, only the value's own weight changes.
    const std::int64_t stretch = std::min({length_, variables_.stride, leads_.stride, rows_.stride,
                                           units_.mean.size() > 1 ? units_.channel_length : length_});
    for (std::int64_t start = 0; start < length_; start += stretch) {
      double* cell = sums + (variables_.index_of(start) * leads_.length + leads_.index_of(start)) * kSums;
      const double area = areas_[rows_.index_of(start)];
      const double mean = units_.mean[units_.channel(start)];
      const double deviation = units_.deviation[units_.channel(start)];
      for (std::int64_t i = start; i < start + stretch; ++i) {
        if (std::isnan(targets[i])) continue;
        const double weight = weight_count == 0 ? area : area * batch.weights[sample * weight_count + i % weight_count];
        const double error = (outputs[i] - targets[i]) * deviation;
        const double undone = targets[i] * deviation + mean;
        const double truth = std::abs(undone) <= rounding_ * std::abs(mean) ? 0 : undone;
        cell[kError] += weight * (kind_ == MetricSpec::Kind::mae ? std::abs(error) : error * error);
        cell[kBase] += kind_ == MetricSpec::Kind::relative_l2 ? weight * truth * truth : weight;
      }
    }
  }

  void count_sample(const double* sums) override {
    for (std::size_t index = 0; index < parts_.size(); ++index) {
      const auto& [variables, leads] = parts_[index];
      double error = 0;
      double base = 0;
      for (std::int64_t variable = variables.begin; variable < variables.end; ++variable) {
        for (std::int64_t lead = leads.begin; lead < leads.end; ++lead) {
          const double* cell = sums + (variable * leads_.length + lead) * kSums;
          error += cell[kError];
          base += cell[kBase];
        }
      }
      if (kind_ != MetricSpec::Kind::relative_l2) {
        count(index, error, base);
      } else if (base > 0) {
        count(index, std::sqrt(error / base), 1);
      }
    }
  }

  MetricSpec::Kind kind_;
  std::int64_t length_;  // of a sample
  Normalisation units_;
  double rounding_;
  SampleAxis variables_, leads_, rows_;
  std::vector<double> areas_{1};  // by row
  std::vector<Part> parts_;       // by name
};

}  // namespace

std::unique_ptr<Metric> make_error_metric(const MetricSetting& setting) {
  check_compared_shapes(setting);
  return std::make_unique<ErrorMetric>(setting);
}

}  // namespace tutti
