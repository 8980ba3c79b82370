# Cross-compiles for ARM64 with the folder that arm64-root.sh fills, which ARM64_ROOT names.
set(root $ENV{ARM64_ROOT})
set(libraries ${root}/usr/lib/aarch64-linux-gnu)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_SYSROOT ${root})
set(CMAKE_C_COMPILER ${root}/usr/bin/aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${root}/usr/bin/aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR ${root}/usr/bin/qemu-aarch64-static -L ${root})
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${root})
set(ENV{PKG_CONFIG_LIBDIR} ${libraries}/pkgconfig:${root}/usr/share/pkgconfig)

# The compiler wrappers on the PATH describe this machine's own libraries.
set(MPI_SKIP_COMPILER_WRAPPER ON)
set(MPI_CXX_HEADER_DIR ${libraries}/openmpi/include CACHE PATH "")
set(MPI_CXX_LIB_NAMES mpi CACHE STRING "")
set(MPI_mpi_LIBRARY ${libraries}/openmpi/lib/libmpi.so CACHE FILEPATH "")
set(HDF5_C_COMPILER_EXECUTABLE /bin/false CACHE FILEPATH "")
