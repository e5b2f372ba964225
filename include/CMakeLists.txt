configure_file(pinfold/version.hpp.in pinfold/version.hpp)
add_library(pinfold_api INTERFACE)
target_include_directories(pinfold_api INTERFACE ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR})
