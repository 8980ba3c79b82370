#pragma once

#include <string>
#include <vector>

#include "io/formats/yaml/value.h"

namespace tutti {

// How a run file differs from the one that a folder's run was started with. Each entry reads "key: old -> new". Keys
// that say only where or how fast to train are left out, and so are the training files, which their values identify.
struct RunChanges {
  std::vector<std::string> breaking;  // the stored state means nothing under these
  bool rescores = false;              // earlier values of train.metric cannot be compared with later ones
  std::vector<std::string> tuning;    // training can go on, but differently
  std::vector<std::string> length;    // when it ends
  bool follows_validation = true;     // train.metric is of data.validation, and not of an extra set
  bool has_other_validation = false;

  void note_other_validation() {
    has_other_validation = true;
    rescores |= follows_validation;
  }
};

// Both documents have their defaults filled in. With `knows_validation`, its files too are identified by their values.
RunChanges compare_runs(const Value& earlier, const Value& now, bool knows_validation = false);

// Takes from the earlier run what both it (as `given`) and `now` leave to the data: means, the shuffle's settings and
// class names. If what it was given is unknown, `given` is `earlier`.
void inherit_measurements(Value& now, Value& earlier, Value& given);

}  // namespace tutti
