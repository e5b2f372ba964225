# The privileged programs link only the core files.
set(core channel.cpp error.cpp files.cpp peer.cpp process.cpp)
add_library(pinfold_base STATIC ${core} base64.cpp locations.cpp units.cpp utf8.cpp)
target_include_directories(pinfold_base PUBLIC ${PROJECT_SOURCE_DIR})

if(PINFOLD_SANITIZE)
  add_library(pinfold_base_static STATIC ${core})
  target_include_directories(pinfold_base_static PUBLIC ${PROJECT_SOURCE_DIR})
  set_target_properties(pinfold_base_static PROPERTIES PINFOLD_STATIC ON)
else()
  add_library(pinfold_base_static ALIAS pinfold_base)
endif()
