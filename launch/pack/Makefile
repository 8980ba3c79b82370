# The CUDA module alone, for a host that has nvcc but not Tutti's other dependencies. `rebuild` runs it.
ARCHITECTURE = native
FLAGS = -std=c++20 -arch=$(ARCHITECTURE) --expt-relaxed-constexpr -Xcompiler=-fPIC,-fvisibility=hidden -DNDEBUG \
  -DFMT_HEADER_ONLY -DFMT_DEPRECATED_HEAVY_CORE -DCUDNN_FRONTEND_SKIP_JSON_LIB -DTUTTI_OLDEST_ARCHITECTURE=0 \
  '-DTUTTI_VERSION="$(VERSION)"' -I. -isystem include $(NVIDIA)
OBJECTS = $(addsuffix .o,$(shell find runtime/cuda -name '*.cpp' -o -name '*.cu'))

# Tutti's runtime library needs the pack's fmt.
../libexec/libtutti_cuda.so: $(OBJECTS)
	nvcc $(FLAGS) --shared --cudart shared -o $@ $^ libtutti_runtime.a -L../lib -l:$(notdir $(wildcard ../lib/libfmt.so*)) \
	  -lcublasLt -lnvrtc -l:libcudnn.so.9 -l:libnccl.so.2 -Xlinker=--version-script=runtime/cuda/exports.map

%.cu.o: %.cu
	nvcc $(FLAGS) -O3 -MMD -c -o $@ $<

%.cpp.o: %.cpp
	nvcc $(FLAGS) -O0 -MMD -c -o $@ $< $(if $(findstring cudnn/,$<),,-Xcompiler=-O2)

# The assembler reads these into the module.
runtime/cuda/nvrtc/headers.cpp.o: $(wildcard runtime/math/*.h runtime/cuda/*/*.cuh)

-include $(OBJECTS:.o=.d)
