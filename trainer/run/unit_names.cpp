#include "trainer/run/unit_names.h"

#include <cstdlib>
#include <map>

#include "io/files/unicode.h"

namespace tutti {
namespace {

// Case counts in a symbol, but not in a word.
std::string usual_symbol(const std::string& name) {
  static const std::map<std::string, std::string> spellings{
      {"", " dimensionless unitless none fraction "},
      {"K", " k kelvin kelvins degk deg_k degree_k degrees_k degrees_kelvin "},
      {"degC", " celsius degc deg_c °c degree_c degrees_c degree_celsius degrees_celsius "},
      {"m", " meter meters metre metres "},
      {"s", " sec second seconds "},
      {"h", " hr hour hours "},
      {"d", " day days "},
      {"Pa", " pa pascal pascals "},
      {"hPa", " hpa mb mbar millibar millibars "},
      {"%", " percent "}};
  for (const auto& [symbol, words] : spellings) {
    if (words.find(" " + io::lower_case(name) + " ") != std::string::npos) return symbol;
  }
  return name.size() > 3 ? io::lower_case(name) : name;
}

// The power of each symbol. Those that cancel stay, since g/g is not m3/m3. A factor counts as a symbol.
std::multimap<std::string, long> powers_in(const std::string& units) {
  std::multimap<std::string, long> powers;
  bool divides = false;
  int depth = 0;
  for (const char* at = units.c_str(); *at != '\0';) {
    const std::string_view rest(at);
    const bool is_number = rest.find_first_of("0123456789") == 0;
    const std::size_t length = std::min(
        rest.size(), is_number ? rest.find_first_not_of("0123456789.e-") : rest.find_first_of("0123456789 .*^/()+-"));
    if (length == 0) {
      depth += (*at == '(' ? 1 : 0) - (*at == ')' ? 1 : 0);
      divides = *at == '/' || (divides && *at != ')');
      ++at;
      continue;
    }
    const std::string symbol = usual_symbol(std::string(rest.substr(0, length)));
    at += std::min(rest.size(), rest.find_first_not_of("*^", length));
    long power = 1;
    if (char* end = nullptr; *at != ' ') {
      if (const long stated = std::strtol(at, &end, 10); end != at) power = stated;
      at = end;
    }
    if (!symbol.empty() && symbol != "1" && symbol != "0") powers.emplace(symbol, divides ? -power : power);
    divides = divides && depth > 0;
  }
  return powers;
}

}  // namespace

bool is_same_unit(const std::string& first, const std::string& second) { return powers_in(first) == powers_in(second); }

}  // namespace tutti
