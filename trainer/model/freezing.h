#pragma once

#include "io/weights/name_pattern.h"

namespace tutti {

// The layers that are not trained.
struct Freezing {
  NamePatterns layers, exceptions;

  [[nodiscard]] bool covers(std::string_view layer) const {
    return any_matches(layers, layer) && !any_matches(exceptions, layer);
  }
};

inline Freezing read_freezing(const Setting& freeze) {
  if (freeze.value().kind != Value::Kind::map) return {read_patterns(freeze, "freeze"), {}};
  freeze.allow({"layers", "except"});
  return {read_patterns(freeze.get("layers", "['*']"), "freeze.layers"),
          read_patterns(freeze.get("except", "[]"), "freeze.except")};
}

}  // namespace tutti
