#pragma once

#include <string>

#include "runtime/device/gpu_module.h"

namespace tutti {

// TUTTI_CUDA_MODULE, or libtutti_cuda.so beside the program.
std::string default_gpu_module_path();

// The module stays loaded until the process ends. Rejects, with the reason, one that is missing, lacks a library, or
// belongs to another version.
GpuModule& load_gpu_module(const std::string& path);

// Whether loading the module, with its large libraries, could be of use here.
bool gpu_may_be_present();

}  // namespace tutti
