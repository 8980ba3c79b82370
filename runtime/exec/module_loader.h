#pragma once

#include <string>

#include "runtime/exec/gpu_module.h"

namespace tutti {

// Where a module belongs: beside the program or library that holds this code, or once installed, in lib/tutti.
std::string module_path(const std::string& file_name);

// TUTTI_CUDA_MODULE, or the path of libtutti_cuda.so.
std::string default_gpu_module_path();

// The module stays loaded until the process ends. Rejects, with the reason, one that is missing, lacks a library, or
// belongs to another version.
GpuModule& load_gpu_module(const std::string& path);

// Whether loading the module, with its large libraries, could be of use here.
bool gpu_may_be_present();

}  // namespace tutti
