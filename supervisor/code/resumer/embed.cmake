# Writes OUTPUT, which defines `resumer_library` as the bytes of INPUT.
file(READ ${INPUT} hex HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${hex}")
file(WRITE ${OUTPUT} "#include <string_view>
namespace pinfold::supervisor {
std::string_view resumer_library() {
  static constexpr char kBytes[] = \"${bytes}\";
  static_assert(sizeof kBytes <= 64 << 10, \"the header of a template starts there\");
  return {kBytes, sizeof kBytes - 1};
}
}
")
