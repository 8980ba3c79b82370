# A module, so that no other command loads protobuf, or needs it on a node.
# Not ONNX's own package file, which in Debian asks for libraries that are not installed with it.
find_path(ONNX_INCLUDE_DIR onnx/checker.h)
find_library(ONNX_LIBRARY onnx)
find_library(ONNX_PROTO_LIBRARY onnx_proto)
pkg_check_modules(protobuf QUIET IMPORTED_TARGET protobuf)
if(NOT ONNX_INCLUDE_DIR OR NOT ONNX_LIBRARY OR NOT ONNX_PROTO_LIBRARY OR NOT protobuf_FOUND)
  message(STATUS "No ONNX or protobuf found: building without tutti export --onnx")
  return()
endif()

add_library(tutti_onnx MODULE encode.cpp)
target_include_directories(tutti_onnx SYSTEM PRIVATE ${ONNX_INCLUDE_DIR})
target_compile_definitions(tutti_onnx PRIVATE ONNX_NAMESPACE=onnx ONNX_ML=1 TUTTI_VERSION="${PROJECT_VERSION}")
target_link_libraries(tutti_onnx PRIVATE ${ONNX_LIBRARY} ${ONNX_PROTO_LIBRARY} PkgConfig::protobuf)
set_target_properties(tutti_onnx PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
