#pragma once

#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/base/range.h"
#include "runtime/base/shape.h"

// The safetensors format: the header's length in 8 bytes, a JSON header, then little-endian row-major tensors.
namespace tutti::io {

class SafetensorsReader {
 public:
  struct Entry {
    std::string dtype;
    Shape shape;  // a complex tensor's has a last axis of 2
    Range bytes;  // in the file
  };

  // `role` is for messages.
  explicit SafetensorsReader(std::string path, std::string role = "weights file");

  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const { return metadata_; }

  // Rejects a type that cannot be read, whole numbers unless they are allowed, and a size that does not fit the shape.
  void check(const std::string& name, bool allows_integers = false) const;

  std::uint32_t checksum(const std::string& name);  // the CRC-32 of its bytes

  // Checks the tensor. The range counts its values.
  std::vector<double> read(const std::string& name, Range values);
  std::vector<double> read(const std::string& name) { return read(name, {0, element_count(entries_.at(name).shape)}); }

 private:
  void read_bytes(Range bytes, void* destination);
  [[noreturn]] void reject_file(const std::string& cause) const;

  std::string path_, role_;
  std::map<std::string, std::string> metadata_;
  std::ifstream file_;
  std::map<std::string, Entry> entries_;
};

struct SavedShape {
  std::string name;
  Shape shape;  // as the reader gives it
  std::string dtype;
};

using AppendValues = std::function<void(const std::vector<double>&)>;

// write_values(append) must give all values, in the tensors' order and never two tensors' at once.
// The file appears only when complete.
void write_safetensors(const std::string& path, const std::vector<SavedShape>& tensors,
                       const std::function<void(const AppendValues&)>& write_values);

// Whether the text can name a tensor: valid UTF-8.
bool is_valid_tensor_name(const std::string& name);

}  // namespace tutti::io
