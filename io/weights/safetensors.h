#pragma once

#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/base/dtype.h"
#include "runtime/base/range.h"
#include "runtime/base/shape.h"

// The safetensors format: the header's length in 8 bytes, a JSON header, then little-endian row-major tensors.
namespace tutti::io {

class SafetensorsReader {
 public:
  struct Entry {
    std::string dtype;
    Shape shape;
    Range bytes;  // in the file
  };

  explicit SafetensorsReader(std::string path);

  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }

  // Rejects any type but F16, BF16, F32 and F64, and a size that does not fit the shape.
  void check(const std::string& name) const;

  // Checks the tensor. The range counts its values.
  std::vector<double> read(const std::string& name, Range values);
  std::vector<double> read(const std::string& name) { return read(name, {0, element_count(entries_.at(name).shape)}); }

 private:
  void read_bytes(Range bytes, void* destination);

  std::string path_;
  std::ifstream file_;
  std::map<std::string, Entry> entries_;
};

struct NamedShape {
  std::string name;
  Shape shape;
};

using AppendValues = std::function<void(const std::vector<double>&)>;

// write_values(append) must give all values, in the tensors' order. The file appears only when complete.
void write_safetensors(const std::string& path, const std::vector<NamedShape>& tensors, DType dtype,
                       const std::function<void(const AppendValues&)>& write_values);

// Whether the text can name a tensor: valid UTF-8.
bool is_valid_tensor_name(const std::string& name);

}  // namespace tutti::io
