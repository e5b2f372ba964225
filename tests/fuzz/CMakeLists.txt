set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(pinfold_fuzz OBJECT archive.cpp body.cpp channel.cpp git.cpp http.cpp log.cpp mcp.cpp messages.cpp policy.cpp
            replies.cpp target.cpp wire.cpp ../../clients/mcp/protocol.cpp ../../clients/cli/codeact/reply.cpp
            ../../docker/tar.cpp ../../isolation/guard/git_index.cpp ../../isolation/guard/git_settings.cpp)
target_link_libraries(pinfold_fuzz PUBLIC pinfold_calls pinfold_policy_file pinfold_proxy pinfold_review)
target_compile_definitions(pinfold_fuzz PRIVATE PINFOLD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
if(CMAKE_CXX_FLAGS MATCHES fuzzer)
  target_compile_options(pinfold_fuzz PRIVATE -O1) # The linker may pick its copy of any inline function.
endif()
set_target_properties(pinfold_fuzz PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# The images helper is a static program, and has no library to link.
add_library(pinfold_fuzz_image STATIC image.cpp ../../isolation/changes/hash.cpp ../../isolation/images/archive.cpp
            ../../isolation/images/manifest.cpp ../../isolation/images/settings.cpp ../../isolation/images/tar.cpp
            ../../isolation/images/work.cpp)
target_include_directories(pinfold_fuzz_image PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(pinfold_fuzz_image PRIVATE OPENSSL_SUPPRESS_DEPRECATED)
target_link_libraries(pinfold_fuzz_image PRIVATE pinfold_base archive z crypto)
set_target_properties(pinfold_fuzz_image PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(../../isolation/changes/hash.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(pinfold_fuzz PUBLIC pinfold_fuzz_image)

add_executable(fuzz-replay replay.cpp)
add_executable(fuzzer EXCLUDE_FROM_ALL libfuzzer.cpp)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
foreach(program fuzz-replay fuzzer)
  target_link_libraries(${program} PRIVATE pinfold_fuzz)
endforeach()

foreach(target archive body channel git http image log mcp messages policy replies wire)
  add_test(NAME Fuzz.${target} COMMAND fuzz-replay ${target})
endforeach()
