pinfold_may_include(audit base isolation monitor policy protocol supervisor)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(supervisor-without-log no_log.cpp)
target_link_libraries(supervisor-without-log PRIVATE pinfold_supervisor)
pinfold_starts_fast(supervisor-without-log)

add_executable(fill-log fill_log.cpp)
target_link_libraries(fill-log PRIVATE pinfold_log_owner)

add_executable(tool-calls tool_calls.cpp)
target_link_libraries(tool-calls PRIVATE pinfold::client)

add_executable(static-true static_true.cpp)
set_property(TARGET static-true PROPERTY POSITION_INDEPENDENT_CODE) # As for init.
target_link_options(static-true PRIVATE -static)
set_target_properties(static-true PROPERTIES PINFOLD_STATIC ON)

add_custom_target(bench-tools DEPENDS pinfold static-true tool-calls supervisor-without-log fill-log)
