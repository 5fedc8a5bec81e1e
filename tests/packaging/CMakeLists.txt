foreach(case a_program_builds_from_the_deb a_program_builds_by_pkg_config a_program_builds_by_fetch_content
    a_plain_build_has_no_werror)
  verbline_add_script_test(packaging.${case} packaging product 900 ${case})
endforeach()
# Both install from the build tree, which keeps one manifest.
set_tests_properties(packaging.a_program_builds_from_the_deb packaging.a_program_builds_by_pkg_config
  PROPERTIES RESOURCE_LOCK install)
# The longest test that needs one core, so it starts first.
set_tests_properties(packaging.a_program_builds_by_fetch_content PROPERTIES COST 1000)
