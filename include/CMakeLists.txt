configure_file(pinfold/version.hpp.in pinfold/version.hpp)
add_library(pinfold_api INTERFACE)
target_include_directories(pinfold_api INTERFACE
                           "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR};${CMAKE_CURRENT_BINARY_DIR}>")
target_compile_features(pinfold_api INTERFACE cxx_std_20)
