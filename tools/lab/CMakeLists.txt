# Preloaded into programs under test, so it exports its symbols and links nothing of ours.
add_library(strict_verbs MODULE
  strict_verbs/checker.cpp strict_verbs/connections.cpp strict_verbs/devices.cpp strict_verbs/queues.cpp)
target_compile_features(strict_verbs PRIVATE cxx_std_20)
target_link_libraries(strict_verbs PRIVATE ibverbs rdmacm ${CMAKE_DL_LIBS})
set_target_properties(strict_verbs PROPERTIES
  PREFIX ""
  CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
