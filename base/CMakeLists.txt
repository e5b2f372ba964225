pinfold_may_include(base)

# The privileged programs link only the core files.
set(core channel.cpp error.cpp files.cpp path_pattern.cpp peer.cpp process.cpp)
# Init needs these too.
set(folders folder_draft.cpp folder_packer.cpp tar.cpp utf8.cpp)
add_library(pinfold_base STATIC ${core} ${folders} base64.cpp confinement.cpp hosts.cpp json_text.cpp locations.cpp
            quoted_path.cpp units.cpp)
target_link_libraries(pinfold_base PUBLIC $<BUILD_INTERFACE:Boost::headers>)

# These two are separate targets, because loading libcrypto or libcurl would slow the start of every program.
add_library(pinfold_sha256 STATIC sha256.cpp)
target_link_libraries(pinfold_sha256 PUBLIC pinfold_base PRIVATE OpenSSL::Crypto)
add_library(pinfold_http STATIC http_client.cpp)
target_link_libraries(pinfold_http PUBLIC pinfold_base PRIVATE CURL::libcurl)

if(PINFOLD_SANITIZE)
  add_library(pinfold_base_static STATIC ${core} ${folders})
  set_target_properties(pinfold_base_static PROPERTIES PINFOLD_STATIC ON)
  target_link_libraries(pinfold_base_static PUBLIC Boost::headers)
else()
  add_library(pinfold_base_static ALIAS pinfold_base)
endif()
