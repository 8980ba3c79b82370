#include "io/formats/netcdf3/header.h"

#include <algorithm>
#include <array>
#include <bit>

#include "runtime/base/range.h"

namespace tutti::io::netcdf3 {
namespace {

constexpr std::int64_t kMostBytes = std::int64_t{1} << 60;
constexpr std::int64_t kLongestName = 4096;
constexpr std::int64_t kWord = 4;  // everything is padded to it

enum class List : std::uint8_t { dimensions = 10, variables = 11, attributes = 12 };

void require(bool condition, const char* fault) {
  if (!condition) throw Unreadable(fault);
}

std::int64_t product(std::int64_t a, std::int64_t b) {
  require(b == 0 || a <= kMostBytes / b, "a variable is impossibly large");
  return a * b;
}

class Parser {
 public:
  explicit Parser(const PlainFile& file) : file_(file) { header_.file_bytes = file.status().st_size; }

  Header parse() {
    const std::uint64_t version = big_endian(take(kWord).last(1));
    count_bytes_ = version == 5 ? 8 : 4;
    address_bytes_ = version == 1 ? 4 : 8;
    const std::span<const std::byte> stated = take(count_bytes_);
    const bool is_streamed = std::ranges::count(stated, std::byte{0xff}) == count_bytes_;
    const std::uint64_t records = big_endian(stated);
    require(is_streamed || records <= kMostBytes, "the count of records is impossibly large");
    for (std::int64_t left = list(List::dimensions); left > 0; --left) {
      header_.dimensions.push_back(name());
      lengths_.push_back(number(count_bytes_));
    }
    header_.attributes = attributes();
    for (std::int64_t left = list(List::variables); left > 0; --left) header_.variables.push_back(variable());
    check_addresses();
    lay_out_records(is_streamed ? -1 : static_cast<std::int64_t>(records));
    return std::move(header_);
  }

 private:
  void skip(std::int64_t bytes) {
    require(bytes <= header_.file_bytes - position_, "the file ends inside it");
    position_ += round_up(bytes, kWord);
  }

  // It lasts until the next call.
  std::span<const std::byte> take(std::int64_t bytes) {
    constexpr std::int64_t kReadAhead = 8192;
    const std::int64_t start = position_;
    skip(bytes);
    if (start + bytes > buffer_start_ + std::ssize(buffer_)) {
      buffer_start_ = start;
      buffer_.resize(std::min(bytes + kReadAhead, header_.file_bytes - start));
      file_.read(start, buffer_);
    }
    return std::span(buffer_).subspan(start - buffer_start_, bytes);
  }

  std::int64_t number(std::int64_t bytes) {
    const std::uint64_t value = big_endian(take(bytes));
    require(value <= kMostBytes, "a number is impossibly large");
    return static_cast<std::int64_t>(value);
  }

  std::string text(std::int64_t bytes) {
    const std::string_view letters(reinterpret_cast<const char*>(take(bytes).data()), bytes);
    return std::string(letters.substr(0, letters.find('\0')));
  }

  std::string name() {
    const std::int64_t bytes = number(count_bytes_);
    require(bytes > 0 && bytes <= kLongestName, "a name has an impossible length");
    return text(bytes);
  }

  // Gives its length.
  std::int64_t list(List kind) {
    const std::int64_t tag = number(kWord);
    const std::int64_t length = number(count_bytes_);
    require(tag == static_cast<std::int64_t>(kind) || (tag == 0 && length == 0), "a list has the wrong tag");
    return length;
  }

  Scalar type() {
    using Kind = Scalar::Kind;
    constexpr std::array<std::pair<Scalar::Kind, std::int64_t>, 11> kTypes{{{Kind::signed_integer, 1},
                                                                            {Kind::text, 1},
                                                                            {Kind::signed_integer, 2},
                                                                            {Kind::signed_integer, 4},
                                                                            {Kind::floating, 4},
                                                                            {Kind::floating, 8},
                                                                            {Kind::unsigned_integer, 1},
                                                                            {Kind::unsigned_integer, 2},
                                                                            {Kind::unsigned_integer, 4},
                                                                            {Kind::signed_integer, 8},
                                                                            {Kind::unsigned_integer, 8}}};
    const std::int64_t code = number(kWord);
    require(code >= 1 && code <= std::ssize(kTypes), "a type is unknown");
    const auto [kind, bytes] = kTypes.at(code - 1);
    return {kind, bytes > 1 && std::endian::native == std::endian::little, bytes};
  }

  Attribute attribute() {
    const Scalar scalar = type();
    const std::int64_t count = number(count_bytes_);
    if (std::cmp_greater(count, scalar.is_text() ? Attribute::kLongestText : Attribute::kMostNumbers)) {
      skip(product(count, scalar.bytes));
      return {};
    }
    if (scalar.is_text()) return {Attribute::Kind::text, text(count), {}};
    std::vector<double> numbers(count);
    widen(scalar, take(count * scalar.bytes).data(), scalar.bytes, count, numbers.data());
    return {scalar.kind == Scalar::Kind::floating ? Attribute::Kind::reals : Attribute::Kind::integers, {}, numbers};
  }

  Attributes attributes() {
    Attributes all;
    for (std::int64_t left = list(List::attributes); left > 0; --left) {
      const std::string key = name();
      all[key] = attribute();
    }
    return all;
  }

  Variable variable() {
    Variable variable;
    variable.name = name();
    const std::int64_t axes = number(count_bytes_);
    require(axes <= 1024, "a variable has too many dimensions");
    std::int64_t values = 1;
    for (std::int64_t axis = 0; axis < axes; ++axis) {
      const std::int64_t id = number(count_bytes_);
      require(id < std::ssize(lengths_) && (axis == 0 || lengths_[id] > 0), "a variable has an impossible dimension");
      variable.dimensions.push_back(header_.dimensions[id]);
      variable.shape.push_back(lengths_[id]);
      values = product(values, std::max<std::int64_t>(lengths_[id], 1));
    }
    variable.has_records = axes > 0 && variable.shape[0] == 0;
    variable.attributes = attributes();
    variable.scalar = type();
    variable.bytes = product(values, variable.scalar.bytes);
    // The size is stated again, unless it is too large for its field.
    const std::int64_t stated = number(count_bytes_);
    require(variable.bytes >= std::int64_t{1} << 31 || stated == 0 ||
                round_up(stated, kWord) == round_up(variable.bytes, kWord),
            "a variable's size does not fit its shape");
    variable.address = number(address_bytes_);
    return variable;
  }

  void check_addresses() const {
    std::vector<Range> places;
    places.reserve(header_.variables.size());
    for (const Variable& each : header_.variables) places.push_back({each.address, each.address + each.bytes});
    std::ranges::sort(places, {}, &Range::begin);
    // Without a record, some writers give all record variables one address.
    const bool may_share = !places.empty() && places.back().begin >= header_.file_bytes;
    for (std::int64_t end = position_; const Range place : places) {
      require(place.begin >= end || (may_share && place.begin == places.back().begin), "two variables overlap");
      end = place.end;
    }
  }

  // A file that was written as a stream does not say how many `records` it has.
  void lay_out_records(std::int64_t records) {
    const bool is_alone = std::ranges::count(header_.variables, true, &Variable::has_records) == 1;
    std::int64_t first = header_.file_bytes;
    for (const Variable& each : header_.variables) {
      if (!each.has_records) continue;
      header_.record_bytes = product(1, header_.record_bytes + (is_alone ? each.bytes : round_up(each.bytes, kWord)));
      first = std::min(first, each.address);
    }
    if (header_.record_bytes == 0) return;
    if (records < 0) records = (header_.file_bytes - first) / header_.record_bytes;
    product(records, header_.record_bytes);
    for (Variable& each : header_.variables) {
      if (each.has_records) each.shape[0] = records;
    }
  }

  const PlainFile& file_;
  Header header_;
  Shape lengths_;  // of the dimensions; 0 for the unlimited one
  std::int64_t count_bytes_ = 4;
  std::int64_t address_bytes_ = 4;
  std::int64_t position_ = 0;
  std::int64_t buffer_start_ = 0;
  std::vector<std::byte> buffer_;
};

}  // namespace

Header read_header(const PlainFile& file) { return Parser(file).parse(); }

}  // namespace tutti::io::netcdf3
