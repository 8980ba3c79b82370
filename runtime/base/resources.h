#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace tutti {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20U;

// Memory that this node can still give the job: the free memory, or what its control groups have left if that is less.
std::size_t available_memory();

// The limit on this process's address space (ulimit -v) that is still unused.
std::optional<std::size_t> available_address_space();

// The control group's CPU quota, in cores.
std::optional<double> cpu_quota();

std::size_t peak_resident_memory();

std::string host_name();

}  // namespace tutti
