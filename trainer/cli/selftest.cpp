#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <set>

#include "runtime/base/error.h"
#include "runtime/cpu/bf16_units.h"
#include "trainer/cli/commands.h"
#include "trainer/diagnostics/selftest/cases.h"
#include "trainer/diagnostics/selftest/comparisons.h"
#include "trainer/diagnostics/selftest/rounded_case.h"
#include "trainer/diagnostics/selftest/strided_case.h"
#include "trainer/run/open_device.h"

namespace tutti {
namespace {

// The limits leave room for other orders of summation, and for Winograd and FFT convolutions. A wrong kernel is off by
// about 1. Training gets more, because a rounding can flip a ReLU.
double op_limit(DType dtype, bool tf32) {
  if (dtype == DType::f64) return 1e-10;
  return is_half(dtype) || tf32 ? 2e-2 : 5e-4;
}

double training_limit(DType dtype, bool tf32) {
  if (dtype == DType::f64) return 1e-8;
  return is_half(dtype) || tf32 ? 0.15 : 0.01;
}

// Rows are printed as they come, so that a crash still shows how far the test got.
class Table {
 public:
  Table(Communicator& communicator, bool lacks_bf16) : communicator_(communicator), lacks_bf16_(lacks_bf16) {
    print("check", "precision", "error", "limit", "result");
  }

  // Collective: shows the worst rank's error.
  void add(const std::string& check, DType dtype, double error, double limit, const std::string& in_case = "") {
    // Doubles that are not negative order as their bits do.
    const auto worst = std::bit_cast<double>(communicator_.maximum(std::bit_cast<std::int64_t>(std::abs(error))));
    const bool passed = worst <= limit;
    ++(passed ? passed_ : failed_);
    print(check, to_string(dtype), fmt::format("{:.1e}", worst), fmt::format("{:.1e}", limit),
          passed ? "ok" : (in_case.empty() ? "FAILED" : fmt::format("FAILED in the case '{}'", in_case)));
  }

  // Only bf16 may be refused, and only by a GPU that lacks it.
  void add_error(const std::string& check, DType dtype, const JobError& error) {
    const bool skipped = error.bad_input() && dtype == DType::bf16 && lacks_bf16_;
    ++(skipped ? skipped_ : failed_);
    print(check, to_string(dtype), "", "", fmt::format("{}: {}", skipped ? "skipped" : "FAILED", error.what()));
  }

  void add_fallback(std::string description) { fallbacks_.push_back(std::move(description)); }

  void conclude() const {
    if (communicator_.place().rank == 0) {
      for (const std::string& fallback : fallbacks_) fmt::print("fallback: {}\n", fallback);
      fmt::print("selftest: {} passed, {} failed, {} skipped; {} on a slow fallback\n", passed_, failed_, skipped_,
                 fallbacks_.size());
    }
    if (failed_ > 0) throw JobError("the self-test failed; do not train on this device", false);
  }

 private:
  void print(std::string_view check, std::string_view precision, std::string_view error, std::string_view limit,
             std::string_view result) const {
    if (communicator_.place().rank != 0) return;
    fmt::print("{:<32} {:<9} {:>8} {:>8}  {}\n", check, precision, error, limit, result);
    std::fflush(stdout);
  }

  Communicator& communicator_;
  bool lacks_bf16_;
  int passed_ = 0;
  int failed_ = 0;
  int skipped_ = 0;
  std::vector<std::string> fallbacks_;
};

// A case that fails by an exception hides no other.
void check_precision(Table& table, DType dtype, const selftests::Cases& cases, Communicator& communicator,
                     Device& reference, Device& device) {
  const bool tf32 = cases.all()[0].spec.device.gpu.tf32;
  const auto for_each_case = [&](const char* title, const auto& check) {
    for (const selftests::Case& each : cases.all()) {
      if (each.spec.precision != dtype) continue;
      try {
        check(each);
      } catch (const JobError& error) {
        table.add_error(title + each.name, dtype, error);
      }
    }
  };

  struct Worst {
    double error = 0;
    std::string in_case;
  };
  std::map<std::string, Worst> by_op;
  std::set<std::string> fallbacks;
  const auto check_ops = [&](const std::string& name, const auto& subject) {
    std::vector<selftests::OpResult> results;
    together(communicator, [&] { results = selftests::compare_ops(subject, reference, device); });
    for (const auto& [op, error, slow_path] : results) {
      if (Worst& worst = by_op[op]; error >= worst.error) worst = {error, name};
      if (!slow_path.empty() && !device.traits().is_host) {
        fallbacks.insert(fmt::format("{} in {}, in the case '{}': {}", op, to_string(dtype), name, slow_path));
      }
    }
  };
  for_each_case("ops: ", [&](const selftests::Case& each) { check_ops(each.name, each.spec); });
  try {
    check_ops("model file", selftests::strided_case(dtype));
    if (dtype == DType::bf16 && device.traits().is_host && cpu::bf16_units() != cpu::Bf16Units::none) {
      check_ops("bf16 units", selftests::rounded_case());
    }
  } catch (const JobError& error) {
    table.add_error("ops: model file", dtype, error);
  }
  for (const auto& [op, worst] : by_op) table.add(op, dtype, worst.error, op_limit(dtype, tf32), worst.in_case);
  for_each_case("training: ", [&](const selftests::Case& each) {
    table.add("training: " + each.name, dtype, selftests::compare_training(each.spec, communicator, reference, device),
              training_limit(dtype, tf32));
  });
  for (const std::string& fallback : fallbacks) table.add_fallback(fallback);
}

}  // namespace

void selftest(Communicator& communicator, const std::string& device, const std::vector<std::string>& overrides) {
  const RankPlace place = communicator.place();
  std::unique_ptr<selftests::Cases> cases;
  together(communicator, [&] { cases = std::make_unique<selftests::Cases>(device, overrides); });
  const OpenedDevice reference = open_device(communicator, {});
  const OpenedDevice tested = open_device(communicator, cases->all()[0].spec.device);
  fmt::print("[rank {}] {}\n", place.rank, describe(tested.facts));
  std::fflush(stdout);
  on_first_rank(communicator, [&] {
    for (const std::string& note : tested.notes) fmt::print("note: {}\n", note);
  });

  Table table(communicator, communicator.any(tested.gpu && tested.gpu->major < 8));
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const std::int64_t count : {1, 1'001, 9'000'001}) {
      if (place.ranks == 1 && count != 1'001) continue;
      table.add(place.ranks == 1 ? "weigh_replica" : fmt::format("all_reduce of {}", count), dtype,
                selftests::check_all_reduce(communicator, *tested.device, dtype, count), op_limit(dtype, false));
    }
  }
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16, DType::f64}) {
    check_precision(table, dtype, *cases, communicator, *reference.device, *tested.device);
  }
  table.conclude();
}

}  // namespace tutti
