# Each of BUGS is a script that sets NAME, FILE, RIGHT and WRONG. This checks that RUNTIME_DIR/FILE holds RIGHT
# exactly once and, given SCRATCH, writes a copy there that has WRONG in its place.
foreach(bug IN LISTS BUGS)
  include(${bug})
  file(READ ${RUNTIME_DIR}/${FILE} code)
  string(FIND "${code}" "${RIGHT}" first)
  string(FIND "${code}" "${RIGHT}" last REVERSE)
  if(first EQUAL -1 OR NOT first EQUAL last)
    message(SEND_ERROR "${NAME}: runtime/${FILE} must hold this once, or tests/sim/planted/bugs.cmake change:\n${RIGHT}")
  elseif(SCRATCH)
    string(REPLACE "${RIGHT}" "${WRONG}" code "${code}")
    file(WRITE ${SCRATCH}/runtime/${FILE} "${code}")
  endif()
endforeach()
