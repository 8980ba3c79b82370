#pragma once

#include <string>

#include "io/formats/hdf5/library.h"

// Names what is sound, but is not for Tutti to read, so that nobody takes it for damage or for numbers.
namespace tutti::io::hdf5 {

// These two end a sentence that starts with the name of what failed to open. `cause` is the library's.
std::string why_file_is_unreadable(const std::string& path, const std::string& cause);
std::string why_object_is_unreadable(const std::string& cause);

// Rejects the datasets and groups in which MATLAB keeps anything but numbers. Needs a Lock.
void refuse_matlab_object(const Handle& object, const std::string& label);

}  // namespace tutti::io::hdf5
