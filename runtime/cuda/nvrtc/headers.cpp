#include "runtime/cuda/nvrtc/headers.h"

#define TUTTI_EACH_HEADER(each)                        \
  each(dtype, "runtime/base/dtype.h");                 \
  each(activations, "runtime/math/activations.h");     \
  each(combine, "runtime/math/combine.h");             \
  each(exponential, "runtime/math/exponential.h");     \
  each(functions, "runtime/math/functions.h");         \
  each(half, "runtime/math/half.h");                   \
  each(portable, "runtime/math/portable.h");           \
  each(packs, "runtime/cuda/kernels/pack_access.cuh"); \
  each(map, "runtime/cuda/generated/map_kernel.cuh");  \
  each(standard, "runtime/cuda/nvrtc/standard_library.cuh");

// The assembler looks for the file in the compiler's include path.
#define TUTTI_EMBED(name, path)                                                                  \
  asm(".pushsection .rodata\ntutti_text_" #name ": .incbin \"" path "\"\n.byte 0\n.popsection"); \
  extern "C" [[gnu::visibility("hidden")]] const char tutti_text_##name[]

TUTTI_EACH_HEADER(TUTTI_EMBED)  // NOLINT(modernize-avoid-c-arrays): the text's length is not known here

namespace tutti::cuda {

std::vector<Header> embedded_headers() {
  std::vector<Header> headers;
  for (const char* name : {"array", "cmath", "cstddef", "cstdint", "cstring", "limits", "numbers", "type_traits"}) {
    headers.push_back({name, "#include \"runtime/cuda/nvrtc/standard_library.cuh\"\n"});
  }
#define TUTTI_LIST(name, path) headers.push_back({path, tutti_text_##name})
  TUTTI_EACH_HEADER(TUTTI_LIST)
  return headers;
}

}  // namespace tutti::cuda
