# The programs of isolation/ alone, so that only their own libraries are needed for the other architecture.
cmake_minimum_required(VERSION 3.25)
project(pinfold_arm64 LANGUAGES CXX)

get_filename_component(PROJECT_SOURCE_DIR ../.. ABSOLUTE)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
include(${PROJECT_SOURCE_DIR}/cmake/flags.cmake)

find_package(PkgConfig REQUIRED)
pkg_check_modules(cap REQUIRED IMPORTED_TARGET libcap)
add_library(Boost::headers INTERFACE IMPORTED) # The cross compiler finds the build machine's headers.
# pinfold-changes links a part of OpenSSL, which was unpacked beside libcap.
link_directories(${CMAKE_LIBRARY_PATH})
string(APPEND CMAKE_CXX_FLAGS " -idirafter ${CMAKE_LIBRARY_PATH}/../../include/aarch64-linux-gnu")
# Parts of base name these two, but none of these programs links those parts.
add_library(CURL::libcurl INTERFACE IMPORTED)
add_library(OpenSSL::Crypto INTERFACE IMPORTED)

add_subdirectory(${PROJECT_SOURCE_DIR}/base base EXCLUDE_FROM_ALL)
add_subdirectory(${PROJECT_SOURCE_DIR}/isolation isolation)
