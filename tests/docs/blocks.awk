# Writes each fenced block of the pages to blocks/N, and prints `N PAGE LINE KIND [FILE]` for it.
# KIND is the block's language, or `excerpt` under a line `<!-- from: FILE -->`.
/^ *```/ && block == "" {
  block = "blocks/" ++count
  indent = index($0, "`") - 1
  language = substr($0, indent + 4)
  kind = above ~ /^ *<!-- from: [^ ]+ -->$/ ? "excerpt " word(above, 3) : language == "" ? "unnamed" : language
  print count, FILENAME, FNR + 1, kind
  printf "" > block
  next
}
/^ *```/ { close(block); block = ""; above = ""; next }
block != "" { print substr($0, indent + 1) > block; next }
{ above = $0 }

function word(line, number,  words) {
  split(line, words, " ")
  return words[number]
}
