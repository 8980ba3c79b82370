#pragma once

#include <string>
#include <vector>

#include "io/formats/hdf5/library.h"

// All of this needs a Lock.
namespace tutti::io::hdf5 {

bool has_any_attribute(const Handle& object);
bool has_attribute(const Handle& object, const char* name);

// Empty if the object has no such attribute, or if it is not one short text.
std::string text_attribute(const Handle& object, const char* name);

struct Numbers {
  std::vector<double> values;
  bool are_integers = false;  // by their type
};

// Also out of a text, such as "-999.f", whose other words are passed over. `label` names the object in messages.
Numbers number_attribute(const Handle& object, const char* name, const std::string& label);

}  // namespace tutti::io::hdf5
