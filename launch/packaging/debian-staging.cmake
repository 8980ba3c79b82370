# CPack runs this on the staged files, before it packs them.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()
set(prefix ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX})

# Debian's zsh does not look in site-functions.
file(RENAME ${prefix}/share/zsh/site-functions ${prefix}/share/zsh/vendor-completions)
if(EXISTS ${prefix}/share/man/man1/tutti.1)
  execute_process(COMMAND gzip -9n ${prefix}/share/man/man1/tutti.1 COMMAND_ERROR_IS_FATAL ANY)
endif()

# The packages that hold the libraries of the files with these names.
function(packages_needed result)
  list(TRANSFORM ARGN PREPEND ${prefix}/)
  file(GLOB_RECURSE files ${ARGN})
  set(packages "")
  if(files)
    set(scratch ${CPACK_TOPLEVEL_DIRECTORY}/shlibdeps)
    file(WRITE ${scratch}/debian/control "")
    execute_process(COMMAND dpkg-shlibdeps --warnings=0 -O ${files} WORKING_DIRECTORY ${scratch}
                    RESULT_VARIABLE status OUTPUT_VARIABLE packages ERROR_VARIABLE errors OUTPUT_STRIP_TRAILING_WHITESPACE)
    if(NOT status EQUAL 0)
      message(FATAL_ERROR "A .deb needs dpkg-dev, and a build against packaged libraries only: ${status}\n${errors}")
    endif()
  endif()
  string(REPLACE "shlibs:Depends=" "" packages "${packages}")
  set(${result} "${packages}" PARENT_SCOPE)
endfunction()

# CPack's own scan would take in the modules, and make every CPU node install CUDA.
packages_needed(CPACK_DEBIAN_PACKAGE_DEPENDS bin/tutti libtutti.so.*)
packages_needed(CPACK_DEBIAN_PACKAGE_RECOMMENDS libtutti_onnx.so)
# Any BLIS would load, but only this one shares Tutti's threads.
string(REGEX REPLACE "(libblis[0-9]+)[^,]*" "\\1-openmp" CPACK_DEBIAN_PACKAGE_DEPENDS "${CPACK_DEBIAN_PACKAGE_DEPENDS}")
string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", openmpi-bin")
