# What `cmake --install` puts under a prefix. The parts find each other by relative paths, so the tree can be moved.
set(launch ${PROJECT_SOURCE_DIR}/launch)
set(share ${CMAKE_INSTALL_DATAROOTDIR})

# A wheel holds this component alone.
install(TARGETS tutti COMPONENT program)
install(PROGRAMS ${launch}/tutti-mpirun TYPE BIN COMPONENT program)
foreach(module tutti_cuda tutti_onnx)
  if(TARGET ${module})
    install(TARGETS ${module} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/tutti COMPONENT program)
  endif()
endforeach()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/configs DESTINATION ${share}/tutti COMPONENT program)
install(PROGRAMS ${launch}/slurm/cpu.sbatch ${launch}/slurm/gpu.sbatch ${launch}/slurm/tutti-srun
        DESTINATION ${share}/tutti/slurm COMPONENT program)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/trainer/python/tutti DESTINATION ${share}/tutti/python
        PATTERN __pycache__ EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)

# Bash loads the file that has the command's name.
foreach(command tutti tutti-mpirun)
  install(FILES ${launch}/completion/tutti.bash DESTINATION ${share}/bash-completion/completions RENAME ${command})
endforeach()
install(FILES ${launch}/completion/tutti.zsh DESTINATION ${share}/zsh/site-functions RENAME _tutti)

# Everything that is installed, without the tests.
add_custom_target(tutti_all ALL)
add_dependencies(tutti_all tutti)

if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  set(manual ${PROJECT_BINARY_DIR}/tutti.1)
  add_custom_command(OUTPUT ${manual} COMMAND tutti __manual > ${manual}.part
                     COMMAND ${CMAKE_COMMAND} -E rename ${manual}.part ${manual} DEPENDS tutti VERBATIM)
  target_sources(tutti_all PRIVATE ${manual})
  install(FILES ${manual} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 OPTIONAL)
endif()

if(TARGET tutti_api)
  add_dependencies(tutti_all tutti_api)
  include(CMakePackageConfigHelpers)
  set(package ${CMAKE_INSTALL_LIBDIR}/cmake/Tutti)
  write_basic_package_version_file(${PROJECT_BINARY_DIR}/TuttiConfigVersion.cmake COMPATIBILITY SameMajorVersion)
  install(EXPORT TuttiTargets NAMESPACE Tutti:: DESTINATION ${package})
  install(FILES ${CMAKE_CURRENT_LIST_DIR}/TuttiConfig.cmake ${PROJECT_BINARY_DIR}/TuttiConfigVersion.cmake
          DESTINATION ${package})
endif()
