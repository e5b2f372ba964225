# The launcher and init alone, so that only their own libraries are needed for the other architecture.
cmake_minimum_required(VERSION 3.25)
project(pinfold_arm64 LANGUAGES CXX)

get_filename_component(PROJECT_SOURCE_DIR ../.. ABSOLUTE)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
include(${PROJECT_SOURCE_DIR}/cmake/flags.cmake)

find_package(PkgConfig REQUIRED)
pkg_check_modules(cap REQUIRED IMPORTED_TARGET libcap)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
add_library(OpenSSL::Crypto INTERFACE IMPORTED) # Named by a part of base that neither links.

add_subdirectory(${PROJECT_SOURCE_DIR}/base base EXCLUDE_FROM_ALL)
add_subdirectory(${PROJECT_SOURCE_DIR}/isolation isolation)
