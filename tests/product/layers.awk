# Reads `FILE:LINE:#include "HEADER"`, split at : " < and >, and prints the lines that break a rule.
BEGIN {
  layers = split("^(include/)?verbline/ ^base/ ^transport/ ^runtime/pool/ ^runtime/wire/ ^runtime/crypto/ ^runtime/protocol/ " \
                 "^runtime/context/ ^runtime/progress/ ^runtime/link/ ^runtime/bulk/ ^runtime/channel/ ^runtime/mailbox/ " \
                 "^runtime/stream/ ^runtime/topic/ ^runtime/rpc/ ^runtime/endpoint/ ^runtime/group/ " \
                 "^runtime/listen/ ^runtime/[^/]*$ ^c/ ^collectives/", pattern, " ")
}

function layer(path,  at) {
  for (at = 1; at <= layers; at++) if (path ~ pattern[at]) return at
  return 0
}

# "verbs" for transport/verbs/x.hpp, and "" outside the transports' folders.
function transport(path,  part) {
  return split(path, part, "/") > 2 && part[1] == "transport" ? part[2] : ""
}

function broken_rule(file, header, quoted) {
  if (!layer(file)) return "the file is in no layer"
  if (quoted && !layer(header)) return "our headers are named from the root, and lie in a layer"
  if (layer(header) > layer(file)) return "it belongs to a later layer"
  if (file ~ /^collectives\// && quoted && header !~ /^(collectives\/|verbline\/[^\/]*$)/) return "collectives use the public API alone"
  if (file ~ /^include.*\/asio(_[a-z]+)?\.hpp$/ && header ~ /^boost\//) return ""
  if (layer(file) == 1 && header ~ /^(boost|spdlog|fmt|openssl)\//) return "public headers need no dependency"
  if (file ~ /^runtime\/protocol\// && header ~ /^(mutex|thread|atomic|base\/(platform|log).hpp)$/) return "state machines are pure"
  if (header ~ /^(infiniband|rdma)\// && transport(file) != "verbs") return "verbs stay in transport/verbs"
  if (transport(header) == "" || transport(header) == transport(file)) return ""
  if (transport(header) == "socket" && transport(file) != "") return ""
  return file == "runtime/runtime.cpp" ? "" : "only runtime/runtime.cpp names a concrete transport"
}

{
  rule = broken_rule($1, $4, $0 ~ /include *"/)
  if (rule != "") print $1 ":" $2 ": includes " $4 ", but " rule
}
