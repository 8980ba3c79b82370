// Asks the model of train.cpp about a point on each arm, from three threads at once:  predict runs/spiral
#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <future>
#include <iostream>

int main(int argc, char** argv) {
  using Point = std::array<float, 2>;
  try {
    const tutti::Predictor predictor(argc > 1 ? argv[1] : "runs/spiral");
    std::vector<std::future<std::vector<float>>> answers;
    for (const Point& point : {Point{-0.21F, 0.45F}, Point{-0.29F, -0.41F}, Point{0.50F, -0.05F}}) {
      answers.push_back(std::async(std::launch::async, [&predictor, point] { return predictor.predict(point); }));
    }
    for (auto& answer : answers) {
      const std::vector<float> logits = answer.get();
      std::cout << "arm " << std::ranges::max_element(logits) - logits.begin() << '\n';
    }
  } catch (const tutti::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
