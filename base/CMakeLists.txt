pinfold_may_include(base)

# The privileged programs link only the core files.
set(core channel.cpp error.cpp files.cpp peer.cpp process.cpp)
add_library(pinfold_base STATIC ${core} base64.cpp hosts.cpp json_text.cpp locations.cpp units.cpp utf8.cpp)

# Apart, as loading libcrypto would slow the start of every program.
add_library(pinfold_sha256 STATIC sha256.cpp)
target_link_libraries(pinfold_sha256 PUBLIC pinfold_base PRIVATE OpenSSL::Crypto)

add_library(pinfold_confinement STATIC confinement.cpp)
target_link_libraries(pinfold_confinement PUBLIC pinfold_base PkgConfig::seccomp PRIVATE PkgConfig::cap)

if(PINFOLD_SANITIZE)
  add_library(pinfold_base_static STATIC ${core})
  set_target_properties(pinfold_base_static PROPERTIES PINFOLD_STATIC ON)
else()
  add_library(pinfold_base_static ALIAS pinfold_base)
endif()
