#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "io/formats/yaml/setting.h"

// Finds out what a run file may hold by trying values on the code that reads it, and noting what that asks for. So a
// new key needs no description besides the code that reads it.
namespace tutti {

// In a path, these stand for any item of a list, and for any key that is the user's own.
inline constexpr const char* kAnyItem = "[]";
inline constexpr const char* kAnyKey = "*";

inline std::string path_below(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + "." + name;
}

// All that was seen at one path, under any other settings.
struct KeyFacts {
  std::set<Value::Kind> tried, tolerated;  // the second were not refused for their kind
  std::set<std::string> keys;
  bool has_fixed_keys = false;
  bool has_own_keys = false;

  bool takes_text = false;
  bool takes_boolean = false;
  std::vector<Bounds> bounds;  // each differs
  std::vector<std::string> choices;
  bool takes_more_than_choices = false;
  std::set<std::string> defaults;

  // A choice that is the only key of a map, with its options below. Only the first path of layers has their facts.
  std::string layers_path;
};

std::map<std::string, KeyFacts> survey_keys();

}  // namespace tutti
