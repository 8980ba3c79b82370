#pragma once

#include <string>
#include <vector>

#include "io/data/batch.h"
#include "io/data/batch_order.h"
#include "io/data/field.h"

namespace tutti::io {

// The training or the validation samples: fields of equal length, read in a batch order.
class Split : public BatchSource {
 public:
  // Fills in the order's sample count.
  Split(const std::string& path, const std::vector<FieldSpec>& specs, BatchOrder order);

  // The same batches, in less memory.
  void limit_batch_to_samples() { order_.batch_size = std::min(order_.batch_size, order_.samples); }

  [[nodiscard]] const BatchOrder& order() const { return order_; }
  [[nodiscard]] const std::vector<Field>& fields() const { return fields_; }
  std::vector<Field>& fields() { return fields_; }

  [[nodiscard]] Batch make_batch(Device& device) const override;
  void fill(std::int64_t index, Batch& batch) override;

 private:
  std::vector<Field> fields_;
  BatchOrder order_;
};

}  // namespace tutti::io
