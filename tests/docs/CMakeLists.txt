verbline_add_script_test(docs.every_code_block_is_compiled_or_run blocks product 300)
verbline_add_script_test(docs.links_and_reference_are_complete references product 60)
# Two blocks install from the build tree, which keeps one manifest.
set_tests_properties(docs.every_code_block_is_compiled_or_run PROPERTIES RESOURCE_LOCK install)
