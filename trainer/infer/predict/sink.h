#pragma once

#include <memory>

#include "trainer/infer/predict/description.h"

namespace tutti::predict {

// A file of predictions, which appears only on commit(). Pieces come in any order.
class Sink {
 public:
  virtual ~Sink() = default;

  virtual void write(const Piece& piece, std::span<const std::byte> values) = 0;
  virtual void commit(bool replace) = 0;
};

// The description must outlive them. `kind` is "logits", "probabilities" or "values".
std::unique_ptr<Sink> open_array_sink(const std::string& path, Description& description,
                                      const std::vector<Output>& outputs, const std::string& kind, bool names_outputs);
// Rejects predictions that make no table.
std::unique_ptr<Sink> open_table_sink(const std::string& path, const Description& description);

}  // namespace tutti::predict
