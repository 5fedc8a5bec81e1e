verbline_add_script_test(product.includes_respect_the_layers layers product 60)

add_executable(print_metrics print_metrics.cpp)
target_link_libraries(print_metrics PRIVATE verbline::verbline)
verbline_add_script_test(product.metrics_pass_promtool_and_are_documented metrics product 120)

find_package(Protobuf REQUIRED)
protobuf_generate_cpp(shop_source shop_header shop.proto)
add_library(shop_messages STATIC ${shop_source})
target_include_directories(shop_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(shop_messages PUBLIC protobuf::libprotobuf)
target_compile_options(shop_messages PRIVATE -w -O0)
add_dependencies(verbline_generated_headers shop_messages)

add_executable(protobuf_test protobuf_test.cpp)
target_link_libraries(protobuf_test PRIVATE verbline::verbline shop_messages verbline_test_main)
target_compile_options(protobuf_test PRIVATE -O0)
add_test(NAME product.protobuf_messages_travel COMMAND protobuf_test)
set_tests_properties(product.protobuf_messages_travel PROPERTIES LABELS product TIMEOUT 120)

add_executable(serve_status serve_status.cpp)
target_link_libraries(serve_status PRIVATE verbline::verbline)
target_compile_options(serve_status PRIVATE -O0)
foreach(case shows_a_process_and_keeps_its_text_harmless updates_until_it_is_stopped_and_leaves_quietly
    fits_a_terminal_with_the_troubled_first takes_a_secret says_why_it_shows_nothing)
  verbline_add_script_test(top.${case} top product 120 ${case})
endforeach()
