#include <array>
#include <bit>
#include <charconv>
#include <set>

#include "io/files/unicode.h"
#include "io/import/arrays/array_header.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kLongestHeader = std::size_t{1} << 20U;
constexpr std::size_t kLongestText = std::size_t{1} << 20U;
constexpr std::size_t kMostAxes = 32;

// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }
class HeaderParser {
 public:
  HeaderParser(std::string_view text, std::string label) : rest_(text), label_(std::move(label)) {}

  ArrayHeader parse() {
    ArrayHeader header;
    std::set<std::string_view> keys;
    expect("{");
    while (!take("}")) {
      const std::string_view key = read_string();
      require(keys.insert(key).second);
      expect(":");
      if (key == "descr") {
        read_type(header);
      } else if (key == "shape") {
        header.shape = read_shape();
      } else {
        header.is_fortran_order = take("True");
        require(key == "fortran_order" && (header.is_fortran_order || take("False")));
      }
      require(take(",") || rest_.starts_with('}'));
    }
    require(keys.size() == 3);
    return header;
  }

 private:
  void require(bool holds) const {
    if (!holds) reject("{} has a damaged header, near {}. Save or copy it again", label_, excerpt(trimmed(rest_)));
  }

  bool take(std::string_view token) {
    rest_ = trimmed(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) { require(take(token)); }

  std::string_view read_string() {
    const char quote = take("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::size_t end = rest_.find(quote);
    require(end != std::string_view::npos);
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  Shape read_shape() {
    Shape shape;
    expect("(");
    while (!take(")")) {
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), shape.emplace_back());
      require(error == std::errc() && shape.back() >= 0);
      rest_.remove_prefix(end - rest_.begin());
      take("L");  // Python 2
      require(take(",") || rest_.starts_with(')'));
    }
    if (shape.size() > kMostAxes) reject("{} has {} axes; HDF5 allows {}", label_, shape.size(), kMostAxes);
    return shape;
  }

  void read_type(ArrayHeader& header) {
    if (take("[")) {
      reject(
          "{} is a structured array. Save its fields as arrays of their own, as in np.savez(file, x=a['x'], y=a['y'])",
          label_);
    }
    const std::string_view code = read_string();
    require(code.size() >= 2 && std::string_view("<>|=").find(code[0]) != std::string_view::npos);
    header.is_big_endian = code[0] == '>';
    const char kind = code[1];
    if (kind == 'O') {
      reject(
          "{} holds pickled Python objects, which are never loaded, because they can run code. Save it with a type of "
          "number or text, as in a.astype('float32'); samples of unequal sizes need padding first",
          label_);
    }
    std::size_t size = 0;
    const bool has_size = std::from_chars(code.begin() + 2, code.end(), size).ptr == code.end();
    const bool is_word = has_size && std::has_single_bit(size) && size <= 8;
    using Kind = StoredType::Kind;
    if (is_word && (kind == 'u' || kind == 'i' || (kind == 'b' && size == 1))) {
      header.type = {kind == 'i' ? Kind::signed_integer : Kind::unsigned_integer, size};
    } else if (is_word && kind == 'f' && size > 1) {
      header.type = {Kind::floating_point, size};
    } else if (has_size && (kind == 'S' || kind == 'U') && size >= 1 && size <= kLongestText) {
      header.is_utf32 = kind == 'U';
      header.type = {Kind::text, header.is_utf32 ? 4 * size : size};
    } else {
      reject(
          "{} has the type {}, which is no boolean, integer, float of up to 64 bits, or text. Convert it with astype()",
          label_, excerpt(code));
    }
  }

  std::string_view rest_;
  std::string label_;
};

}  // namespace

ArrayHeader read_npy_header(ByteSource& source) {
  std::array<char, 8> start{};
  source.read(start.data(), start.size());
  if (!std::string_view(start.data(), start.size()).starts_with(kMagic)) {
    reject("{} is not a NumPy array{}. Write it with np.save or np.savez", source.label(),
           start[0] == '\x80' ? " but a pickle, which is never loaded" : "");
  }
  const int version = static_cast<unsigned char>(start[kMagic.size()]);
  if (version < 1 || version > 3) reject("{} is in version {} of NumPy's format, not 1 to 3", source.label(), version);
  static_assert(std::endian::native == std::endian::little);
  std::uint32_t length = 0;
  source.read_exactly(&length, version == 1 ? 2 : 4);
  if (length > kLongestHeader) reject("{} claims a header above the limit of 1 MiB; it may be damaged", source.label());
  std::string text(length, ' ');
  source.read_exactly(text.data(), text.size());
  return HeaderParser(text, source.label()).parse();
}

}  // namespace tutti::io
