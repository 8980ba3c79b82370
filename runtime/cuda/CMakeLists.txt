# For `launch/build.sh --skip-cuda`. Unlike an option, it is forgotten at once.
set(skip "${TUTTI_SKIP_CUDA}")
unset(TUTTI_SKIP_CUDA CACHE)
if(skip OR NOT TUTTI_CUDA)
  return()
endif()

find_package(CUDAToolkit 12 QUIET)
set(missing "")
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublasLt)
  list(APPEND missing "CUDA Toolkit 12 or later with cuBLASLt (set CUDAToolkit_ROOT)")
endif()

# NVIDIA's wheels hold only the versioned file names.
macro(find_nvidia_library title prefix name major)
  set(roots ${${prefix}_ROOT} $ENV{${prefix}_ROOT})
  find_path(${prefix}_INCLUDE_DIR ${name}.h HINTS ${roots} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  find_library(${prefix}_LIBRARY NAMES ${name} lib${name}.so.${major} NAMES_PER_DIR
               HINTS ${roots} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
  if(NOT ${prefix}_INCLUDE_DIR OR NOT ${prefix}_LIBRARY)
    list(APPEND missing "${title} (set ${prefix}_ROOT)")
  endif()
endmacro()
find_nvidia_library(cuDNN CUDNN cudnn 9)
find_nvidia_library(NCCL NCCL nccl 2)

# cuDNN's front end is headers alone, which NVIDIA publishes in a wheel.
set(frontend nvidia-cudnn-frontend==1.35.1)
set(fetched ${PROJECT_BINARY_DIR}/cudnn-frontend)
macro(find_frontend)
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h NO_DEFAULT_PATH PATH_SUFFIXES include
            HINTS ${CUDNN_FRONTEND_ROOT} $ENV{CUDNN_FRONTEND_ROOT} ${fetched})
endmacro()
find_frontend()
if(NOT missing AND NOT CUDNN_FRONTEND_INCLUDE_DIR)
  execute_process(COMMAND python3 -m pip install --quiet --no-deps --no-compile --retries 1 --only-binary :all:
                          --target ${fetched} ${frontend} OUTPUT_QUIET ERROR_QUIET)
  find_frontend()
  if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
    list(APPEND missing "cuDNN's front end, which pip could not fetch (unzip the wheel ${frontend}, and set CUDNN_FRONTEND_ROOT)")
  endif()
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  if(CUDAToolkit_VERSION_MAJOR EQUAL 12)
    list(PREPEND CMAKE_CUDA_ARCHITECTURES 70-real)
  endif()
endif()

if(NOT missing AND NOT TUTTI_SANITIZE)
  if(NOT DEFINED ENV{CUDACXX})
    set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)  # so that the next run looks again
    list(APPEND missing "an nvcc that works with this host compiler (set CMAKE_CUDA_HOST_COMPILER)")
  endif()
endif()

if(missing)
  list(JOIN missing ", " missing)
  message(NOTICE "Building without the CUDA module. Missing: ${missing}.")
  return()
endif()

# 0 for a keyword such as `native`.
string(REGEX MATCHALL "[0-9]+" architectures "${CMAKE_CUDA_ARCHITECTURES}")
list(SORT architectures COMPARE NATURAL)
list(APPEND architectures 0)
list(GET architectures 0 oldest_architecture)

# All that needs no nvcc. The tests link these very objects against stand-ins for the GPU.
file(GLOB host_sources CONFIGURE_DEPENDS *.cpp)
add_library(tutti_cuda_host OBJECT ${host_sources})
set_target_properties(tutti_cuda_host PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(tutti_cuda_host SYSTEM PUBLIC ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR}
                           ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(tutti_cuda_host PRIVATE TUTTI_VERSION="${PROJECT_VERSION}"
                           PUBLIC TUTTI_OLDEST_ARCHITECTURE=${oldest_architecture})
target_link_libraries(tutti_cuda_host PUBLIC tutti_runtime CUDA::cublasLt ${CUDNN_LIBRARY})
# New dtags give a RUNPATH, which LD_LIBRARY_PATH overrides on a host that keeps the libraries elsewhere.
target_link_options(tutti_cuda_host INTERFACE LINKER:--enable-new-dtags
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
tutti_unity_build(tutti_cuda_host)
if(TUTTI_SANITIZE)
  message(NOTICE "Building without the CUDA module: TUTTI_SANITIZE does not cover nvcc.")
  return()
endif()
target_link_options(tutti_cuda_host INTERFACE LINKER:--no-undefined)

set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)  # CMake knows the flag from 3.25.2 on
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

add_library(tutti_cudnn OBJECT cudnn/engines.cpp)
set_target_properties(tutti_cudnn PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(tutti_cudnn SYSTEM PUBLIC ${CUDNN_FRONTEND_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
target_compile_definitions(tutti_cudnn PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_compile_options(tutti_cudnn PRIVATE -O1)  # it only plans, and is slow to compile
target_link_libraries(tutti_cudnn PUBLIC tutti_runtime CUDA::cudart CUDA::nvrtc ${CUDNN_LIBRARY})

file(GLOB nvrtc_sources CONFIGURE_DEPENDS nvrtc/*.cpp)
add_library(tutti_nvrtc OBJECT ${nvrtc_sources})
set_target_properties(tutti_nvrtc PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(tutti_nvrtc PUBLIC tutti_runtime CUDA::nvrtc ${CMAKE_DL_LIBS})
# The assembler reads these into the module.
file(GLOB embedded ../math/*.h ../base/dtype.h generated/*.cuh kernels/pack_access.cuh nvrtc/*.cuh)
set_source_files_properties(nvrtc/headers.cpp PROPERTIES OBJECT_DEPENDS "${embedded}")

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu kernels/*.cpp generated/*.cu generated/*.cpp)
add_library(tutti_cuda MODULE ${kernel_sources})
set_target_properties(tutti_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} CUDA_STANDARD 20
                      CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
set(nvcc_options --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra)
if(TUTTI_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()
target_compile_options(tutti_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
target_link_libraries(tutti_cuda PRIVATE tutti_cuda_host tutti_cudnn tutti_nvrtc ${NCCL_LIBRARY})
