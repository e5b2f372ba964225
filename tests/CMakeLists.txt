pinfold_may_include(audit base clients docker isolation monitor policy protocol supervisor tests)

find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# Tests spend their time in the kernel, so optimising them would only slow the build.
add_compile_options(-O0 -U_FORTIFY_SOURCE)

add_subdirectory(fuzz)

# Runs inside sandboxes, to make system calls that no shell can.
add_executable(probe probe.cpp)
set_target_properties(probe PROPERTIES PINFOLD_STATIC ON RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB sources CONFIGURE_DEPENDS behaviour/*.cpp daemon/*.cpp support/*.cpp unit/*.cpp)
add_executable(pinfold-tests ${sources} ../isolation/guard/git_settings.cpp)
set_target_properties(pinfold-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(pinfold-tests PRIVATE pinfold_client pinfold_calls pinfold_policy_file pinfold_audit pinfold_proxy Boost::headers GTest::gmock_main
                      fmt::fmt-header-only nlohmann_json::nlohmann_json rapidcheck pinfold_boost_process)
# The linker keeps the first copy of each inline function, and the library's JSON code is optimised.
target_link_options(pinfold-tests PRIVATE $<TARGET_OBJECTS:pinfold_client>)
target_compile_definitions(pinfold-tests PRIVATE
                           PINFOLD_EXAMPLES="$<TARGET_FILE:codeact-examples>"
                           PINFOLD_SOURCE_DIR="${PROJECT_SOURCE_DIR}" PINFOLD_IMAGE_DIR="${PROJECT_SOURCE_DIR}/build/images"
                           PINFOLD_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" PINFOLD_PROBE="$<TARGET_FILE:probe>")
target_precompile_headers(pinfold-tests PRIVATE <filesystem> <fmt/format.h> <gmock/gmock.h> <nlohmann/json.hpp>)
add_dependencies(pinfold-tests pinfold probe codeact-examples)
set(seconds 180)
if(PINFOLD_SANITIZE)
  set(seconds 600) # Nothing is optimised there, and the large files take minutes.
endif()
# Between them, these make every call there is. They leave their traffic for Outside.schemas to check.
set(every_call "*Approv*:Artifacts.*:Overview.*:Loop.*:Load.Sixty*:On/Egress.Reaches*/namespace")
foreach(suite Lasting Snapshots Files Output Tools Terminals Detach Changes)
  string(APPEND every_call ":On/${suite}.*/namespace")
endforeach()
set(traffic ${CMAKE_CURRENT_BINARY_DIR}/traffic.jsonl)
add_test(NAME Traffic.Reset COMMAND ${CMAKE_COMMAND} -E rm -f ${traffic})
set_tests_properties(Traffic.Reset PROPERTIES FIXTURES_SETUP no_traffic)
gtest_discover_tests(pinfold-tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST TEST_FILTER ${every_call}
                     PROPERTIES TIMEOUT ${seconds} ENVIRONMENT PINFOLD_TEST_TRAFFIC=${traffic}
                                FIXTURES_REQUIRED no_traffic FIXTURES_SETUP traffic)
gtest_discover_tests(pinfold-tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST TEST_FILTER -${every_call}
                     PROPERTIES TIMEOUT ${seconds})

pinfold_has_heavy_headers(pinfold-tests)

if(NOT PINFOLD_SANITIZE)
  # ./dev test makes the environments.
  function(add_pytests prefix environment folder)
    file(GLOB files CONFIGURE_DEPENDS ${folder}/test_*.py)
    foreach(file ${files})
      get_filename_component(name ${file} NAME_WE)
      string(REPLACE test_ ${prefix}. name ${name})
      add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/build/${environment}/bin/pytest -q -p no:cacheprovider ${file})
      # They are the longest, so they start first. Compiling the frameworks anew at each import would take minutes.
      set_tests_properties(${name} PROPERTIES TIMEOUT 900 COST 60 ENVIRONMENT_MODIFICATION PYTHONDONTWRITEBYTECODE=unset:
                           ENVIRONMENT
                           "PYTHONPATH=${PROJECT_SOURCE_DIR}/clients/python;PINFOLD_BUILD_DIR=${PROJECT_BINARY_DIR}")
    endforeach()
  endfunction()
  add_pytests(Python python-env ${PROJECT_SOURCE_DIR}/clients/python/tests)
  add_pytests(Outside outside-env ${CMAKE_CURRENT_SOURCE_DIR}/outside)
  add_pytests(Harbor harbor-env ${CMAKE_CURRENT_SOURCE_DIR}/harbor)
  # That is how pytest exits where a whole file is skipped, for want of Python 3.12.
  set_tests_properties(Harbor.environment Harbor.runner PROPERTIES SKIP_RETURN_CODE 5)
  set_tests_properties(Outside.schemas PROPERTIES FIXTURES_REQUIRED traffic)

  set(on_v2 "On/Limits.*:On/Endings.*Kill*:On/Endings.TheMain*:On/Endings.Stopping*:On/Stock.AFresh*:On/Stock.AWorkspace*")
  # Its kernel is older too, so sockets are masked there and not kept away by Landlock.
  string(APPEND on_v2 ":On/Blame.Only*:OuterLimits.*:On/HostSockets.*:On/SetId.*:On/Git.Nothing*:On/Sizing.TheMemory*")
  add_test(NAME CgroupV2.InAVirtualMachine
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/vm/run.sh ${PROJECT_BINARY_DIR}
                   ${PROJECT_SOURCE_DIR}/build/images/pinfold-base:local "${on_v2}:Native.ACommandThat*:*ClockStep*-*/docker:*_image")
  set_tests_properties(CgroupV2.InAVirtualMachine PROPERTIES RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 1200)
endif()
