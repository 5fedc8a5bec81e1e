if(NOT VERBLINE_FUZZ)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "VERBLINE_FUZZ needs libFuzzer: configure with -DCMAKE_CXX_COMPILER=clang++")
endif()
add_compile_options(-fsanitize=fuzzer-no-link)

set(parsers
  base/address base/descriptor base/error base/text base/process/fork base/process/memory_file base/process/pages
  runtime/pool/budget runtime/pool/memory_range runtime/pool/storage runtime/wire/handshake_messages
  runtime/wire/hmac runtime/wire/evolution runtime/wire/records runtime/wire/channel_records runtime/wire/signature
  runtime/wire/transfer_records runtime/crypto/certificate_names runtime/crypto/credentials
  runtime/crypto/frame_cipher runtime/crypto/openssl runtime/crypto/pem runtime/crypto/tls_handshake)
list(TRANSFORM parsers REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0.cpp")
add_library(verbline_parsers STATIC entry.cpp ${parsers})
verbline_use_internals(verbline_parsers)

# A fixed seed and number of runs make each test the same search every time. Run by hand, a fuzzer goes on
# until it is stopped.
function(verbline_add_fuzzer name runs)
  add_executable(verbline-fuzz-${name} ${name}.cpp)
  target_link_libraries(verbline-fuzz-${name} PRIVATE verbline_parsers)
  target_link_options(verbline-fuzz-${name} PRIVATE -fsanitize=fuzzer)
  add_test(NAME fuzz.${name}
    COMMAND verbline-fuzz-${name} -seed=1 -runs=${runs} -max_len=1024 -len_control=20 -timeout=60 -print_funcs=0
            -dict=${CMAKE_CURRENT_SOURCE_DIR}/words.dict)
  set_tests_properties(fuzz.${name} PROPERTIES LABELS fuzz TIMEOUT 300)
endfunction()

verbline_add_fuzzer(address 150000)
verbline_add_fuzzer(codec 300000)
verbline_add_fuzzer(crypto 20000)
verbline_add_fuzzer(frame 300000)
verbline_add_fuzzer(handshake 300000)
verbline_add_fuzzer(services 150000)

# This one runs whole runtimes in the simulator.
target_compile_options(verbline_checked PRIVATE -fsanitize=fuzzer-no-link)
add_executable(verbline-fuzz-session entry.cpp session.cpp ${PROJECT_SOURCE_DIR}/tests/sim/scenarios/scene.cpp)
target_link_libraries(verbline-fuzz-session PRIVATE verbline_simulator doctest::doctest)
target_compile_definitions(verbline-fuzz-session PRIVATE DOCTEST_CONFIG_DISABLE)
target_link_options(verbline-fuzz-session PRIVATE -fsanitize=fuzzer -Wl,--wrap=EVP_CipherUpdate)
add_test(NAME fuzz.session
  COMMAND verbline-fuzz-session -seed=1 -runs=1000 -max_len=256 -len_control=0 -timeout=60 -print_funcs=0)
set_tests_properties(fuzz.session PROPERTIES LABELS fuzz TIMEOUT 600)
