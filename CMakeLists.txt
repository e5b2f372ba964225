cmake_minimum_required(VERSION 3.25)
project(pinfold VERSION 0.1.0 LANGUAGES CXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "Pinfold runs on Linux only")
endif()

option(PINFOLD_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(PINFOLD_FOR_TIDY "Lay the compile database out for clang-tidy" OFF)
option(PINFOLD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
include(cmake/flags.cmake)

find_package(Boost 1.81 REQUIRED CONFIG)
find_package(CLI11 REQUIRED)
find_package(CURL 7.84 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto SSL)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_path(valijson_INCLUDE valijson/validator.hpp REQUIRED)
pkg_check_modules(cap REQUIRED IMPORTED_TARGET libcap)
pkg_check_modules(nftnl REQUIRED IMPORTED_TARGET libnftnl)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)

# These two are built in: as shared libraries they would load libstdc++, which the daemon's programs do without.
pkg_check_modules(tomlplusplus REQUIRED tomlplusplus>=3.3)
pkg_check_modules(re2 REQUIRED re2)
find_library(re2_ARCHIVE NAMES libre2.a re2 HINTS ${re2_LIBRARY_DIRS} REQUIRED)
list(REMOVE_ITEM re2_LIBRARIES re2)
add_library(pinfold_re2 INTERFACE)
target_link_libraries(pinfold_re2 INTERFACE ${re2_ARCHIVE} ${re2_LIBRARIES} Threads::Threads)

# Boost.Process v2 is header-only until 1.86.
add_library(pinfold_boost_process INTERFACE)
if(Boost_VERSION VERSION_GREATER_EQUAL 1.86)
  find_package(Boost REQUIRED CONFIG COMPONENTS process)
  target_link_libraries(pinfold_boost_process INTERFACE Boost::process)
else()
  target_link_libraries(pinfold_boost_process INTERFACE Boost::headers)
  target_compile_definitions(pinfold_boost_process INTERFACE BOOST_PROCESS_V2_USE_STD_FS)
endif()

set(pinfold_helpers pinfold-admin pinfold-changes pinfold-codeact pinfold-context pinfold-docker pinfold-guard pinfold-init
                    pinfold-image-cli pinfold-images pinfold-layers pinfold-meter
                    pinfold-launcher pinfold-mcp pinfold-monitor pinfold-proxy pinfold-recorder pinfold-supervisor)

if(PINFOLD_TESTS)
  enable_testing()
endif()

add_subdirectory(include)
add_subdirectory(base)
add_subdirectory(protocol)
add_subdirectory(policy)
add_subdirectory(audit)
add_subdirectory(isolation)
add_subdirectory(docker)
add_subdirectory(isolation/proxy)
add_subdirectory(monitor)
add_subdirectory(supervisor)
add_subdirectory(clients)
add_subdirectory(clients/cli/admin)

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(packaging)
else()
  # What a parent project installs and packages is its own choice. It gets this as from find_package.
  set(pinfold_PROGRAM_DIR ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} CACHE INTERNAL "For ClientOptions::program_dir")
endif()

if(PINFOLD_TESTS)
  add_subdirectory(docs/examples examples)
  if(TARGET manual)
    # `./dev build` asks for the examples, and must leave everything that `cmake --install` needs.
    add_dependencies(codeact-examples manual)
  endif()
  add_subdirectory(tests)
  add_subdirectory(tests/bench bench EXCLUDE_FROM_ALL)
endif()
