// Trains on points that the program makes up:  [mpirun -n 2] train spiral.yaml
#include <tutti/tutti.h>

#include <cmath>
#include <iostream>
#include <numbers>

namespace {

// Points on three arms of a spiral. The label is the arm.
class Spiral : public tutti::DataSource {
 public:
  [[nodiscard]] std::int64_t size() const override { return 3000; }
  [[nodiscard]] std::vector<std::int64_t> input_shape() const override { return {2}; }
  [[nodiscard]] std::vector<std::int64_t> target_shape() const override { return {}; }

  void read(std::int64_t /*epoch*/, std::span<const std::int64_t> rows, std::span<double> inputs,
            std::span<double> targets) override {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const auto arm = static_cast<double>(rows[i] % 3);
      const double radius = 0.1 + static_cast<double>(rows[i]) / static_cast<double>(size());
      const double angle = 4 * radius + arm * 2 * std::numbers::pi / 3;
      inputs[2 * i] = radius * std::cos(angle);
      inputs[2 * i + 1] = radius * std::sin(angle);
      targets[i] = arm;
    }
  }
};

struct LastScore : tutti::TrainingListener {
  double accuracy = 0;

  void on_validation(const Validation& report) override { accuracy = report.accuracy.value_or(0); }
};

}  // namespace

int main(int argc, char** argv) {
  Spiral spiral;
  LastScore score;
  try {
    const tutti::TrainingResult result =
        tutti::train(argc > 1 ? argv[1] : "spiral.yaml", {.overwrite = true, .listeners = {&score}, .train = &spiral});
    if (result.rank == 0) std::cout << result.output << " has an accuracy of " << score.accuracy << '\n';
  } catch (const tutti::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
