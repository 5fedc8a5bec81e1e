# Reads `FILE:LINE:#include "HEADER"` like layers.awk, and prints `MODULE MODULE` for tsort. A header and its source are
# one module, and a source with no header of its own joins the header beside it whose name starts with the same word.
function stem(path) {
  sub(/^include\//, "", path)
  sub(/\.[ch]pp$/, "", path)
  return path
}

function first_word(path) {
  sub(/_[^\/]*$/, "", path)
  return path
}

# The classes of each of these folders need each other, so there a source may include any of its folder's headers.
function joint_folder(path) {
  return match(path, /^runtime\/(link|bulk\/paged|channel|stream|topic|rpc|endpoint)\//) ? substr(path, 1, RLENGTH) : ""
}

/include *"/ && !($1 ~ /\.cpp$/ && joint_folder($1) != "" && joint_folder($1) == joint_folder($4)) {
  from[NR] = stem($1)
  to[NR] = stem($4)
  has_header[to[NR]] = 1
}

END {
  for (at in from) if (!(from[at] in has_header) && first_word(from[at]) == first_word(to[at])) home[from[at]] = to[at]
  for (at in from) print (from[at] in home ? home[from[at]] : from[at]), to[at]
}
