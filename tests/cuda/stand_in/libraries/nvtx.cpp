// In the place of Nsight Systems: with TUTTI_STAND_IN_NVTX set, prints the ranges that NVTX hands to a tool.
#if __has_include(<nvtx3/nvToolsExt.h>)
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <cstdlib>

namespace {

int push(const char* name) { return std::printf("nvtx push %s\n", name); }
int pop() { return std::puts("nvtx pop"); }

int attach(NvtxGetExportTableFunc_t export_table) {
  if (std::getenv("TUTTI_STAND_IN_NVTX") == nullptr) return 0;
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count);
  *functions[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(push);
  *functions[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}

}  // namespace

// Takes the place of NVTX's weak symbol.
extern "C" {
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = attach;
}
#endif
