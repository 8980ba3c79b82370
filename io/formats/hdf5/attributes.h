#pragma once

#include <string>

#include "io/formats/arrays/attributes.h"
#include "io/formats/hdf5/library.h"

// All of this needs a Lock.
namespace tutti::io::hdf5 {

bool has_any_attribute(const Handle& object);
bool has_attribute(const Handle& object, const char* name);

// Empty if the object has no such attribute, or if it is not one short text.
std::string text_attribute(const Handle& object, const char* name);

// `label` names the object in messages.
Attributes attributes_of(const Handle& object, const std::string& label);

}  // namespace tutti::io::hdf5
