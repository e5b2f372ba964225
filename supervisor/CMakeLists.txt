# Each layer is a target that may include itself, the layers before it in this list, and nothing after it.
set(layers loop store sandbox run code calls rpc)
set(below audit base isolation monitor policy protocol)

add_library(pinfold_supervisor_common INTERFACE)
target_link_libraries(pinfold_supervisor_common INTERFACE pinfold_policy pinfold_protocol pinfold_audit Boost::headers
                      fmt::fmt-header-only nlohmann_json::nlohmann_json Threads::Threads)
# Only the loop's own thread uses Asio. And GCC 12 takes its recycling of coroutine frames for a mismatched delete.
target_compile_definitions(pinfold_supervisor_common INTERFACE
                           BOOST_ASIO_DISABLE_THREADS BOOST_ASIO_DISABLE_AWAITABLE_FRAME_RECYCLING)
# GCC 12 also warns of a lambda in a coroutine's frame, if that is not in the main file, as in a unity build.
target_compile_options(pinfold_supervisor_common INTERFACE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

# Makes the target of the layer in the current folder, from these sources.
function(pinfold_layer)
  get_filename_component(name ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  pinfold_may_include(${below} supervisor/${name})
  add_library(pinfold_${name} STATIC ${ARGN})
  target_link_libraries(pinfold_${name} PUBLIC ${previous})
  pinfold_has_heavy_headers(pinfold_${name})
endfunction()

set(previous pinfold_supervisor_common)
foreach(layer ${layers})
  add_subdirectory(${layer})
  list(APPEND below supervisor/${layer})
  set(previous pinfold_${layer})
endforeach()

pinfold_may_include(audit base isolation monitor policy protocol supervisor)
# The benchmark links these with a log that records nothing.
add_library(pinfold_supervisor OBJECT confine.cpp main.cpp)
target_link_libraries(pinfold_supervisor PUBLIC pinfold_rpc pinfold_confinement)
add_executable(pinfold-supervisor)
target_link_libraries(pinfold-supervisor PRIVATE pinfold_supervisor pinfold_log_file)
pinfold_starts_fast(pinfold-supervisor)
