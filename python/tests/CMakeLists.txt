add_executable(python_types_peer types_peer.cpp)
target_link_libraries(python_types_peer PRIVATE verbline::verbline)
target_compile_options(python_types_peer PRIVATE -O0)

set(python ${PROJECT_BINARY_DIR}/venv/bin/python)
if(VERBLINE_SANITIZE)
  # The interpreter is not built with ASan, so that must be loaded ahead of it. It frees little at exit.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
    OUTPUT_VARIABLE asan OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_test(NAME python.under_asan WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMAND ${python} -B -m pytest -q -p no:cacheprovider -k "not cpp" test_types.py test_ordinary_types.py
      test_channels.py test_memory.py test_handlers.py)
  set_tests_properties(python.under_asan PROPERTIES LABELS "host;sanitize" TIMEOUT 600
    ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR};LD_PRELOAD=${asan} libstdc++.so.6;ASAN_OPTIONS=detect_leaks=0;PYTHONMALLOC=malloc")
  return()
endif()

foreach(part types ordinary_types encryption channels memory handlers streams endings manners groups topics operations process examples dask imports typing)
  add_test(NAME python.${part} COMMAND ${python} -B -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/test_${part}.py)
  set_tests_properties(python.${part} PROPERTIES LABELS host TIMEOUT 600 ENVIRONMENT BUILD=${PROJECT_BINARY_DIR})
endforeach()

verbline_add_script_test(python.installs_from_a_wheel installs product 300 from_a_wheel)
verbline_add_script_test(python.talks_to_c installs product 300 talks_to_c_built_by_pkg_config)
set_tests_properties(python.talks_to_c PROPERTIES RESOURCE_LOCK install)
verbline_add_script_test(soak.python.from_git installs soak 1200 from_git)
verbline_add_script_test(soak.python.newest_dask installs soak 1800 beside_the_newest_dask)
verbline_add_script_test(soak.python.wheel installs soak 1800 the_wheel_works_in_a_bare_root_and_in_a_guest)
verbline_add_script_test(soak.python.torch installs soak 3600 from_git_beside_torch)
verbline_add_script_test(soak.python.dask_client dask_client/run soak 3600)
set_tests_properties(soak.python.wheel PROPERTIES RESOURCE_LOCK guest)

add_test(NAME soak.python.dask_over_rdma
  COMMAND ${PROJECT_SOURCE_DIR}/tools/lab/rxe-vm --pair env BUILD=${PROJECT_BINARY_DIR} python/tests/dask-in-guests
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(soak.python.dask_over_rdma PROPERTIES
  LABELS soak TIMEOUT 1800 RESOURCE_LOCK guest PROCESSORS 2 ENVIRONMENT LIMIT=1500)
