#pragma once

#include "trainer/run/run_data.h"

namespace tutti {

// What files can change without changing a shape: the time step, each variable's units, and the direction of its axes.
// A run keeps those of its training files as data.conventions, where `any` turns a check off.
class Conventions {
 public:
  // Those that the run file has. The spec must outlive it.
  explicit Conventions(const RunSpec& spec);

  // Replaces all but `any` with those of the training files. Rejects files that differ among themselves.
  void learn(const io::Sources& sources);

  // Rejects files that differ. What either side does not state is no difference. The sources are those of the run's
  // first fields, or of this one.
  void check(const io::Sources& sources) const;
  void check(const io::Source& source, const io::FieldSpec& field) const;

  // As YAML; empty if there are none.
  [[nodiscard]] std::string text() const;

 private:
  void learn_time_step(const io::Sources& sources);
  void check_time_step(const io::Sources& sources) const;

  const std::vector<io::FieldSpec>& fields_;
  mutable Value record_;  // reading a Setting settles its spelling
};

}  // namespace tutti
