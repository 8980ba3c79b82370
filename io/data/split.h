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

  [[nodiscard]] const BatchOrder& order() const { return order_; }
  [[nodiscard]] const std::vector<Field>& fields() const { return fields_; }
  std::vector<Field>& fields() { return fields_; }

  [[nodiscard]] std::size_t batch_bytes() const;

  [[nodiscard]] Batch make_batch() const override;
  void fill(std::int64_t index, Batch& batch) override;

 private:
  std::vector<Field> fields_;
  BatchOrder order_;
};

}  // namespace tutti::io
