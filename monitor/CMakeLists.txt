pinfold_may_include(audit base docker isolation monitor policy protocol)

# For `pinfold policy` too, which must read a file just as the daemon would.
add_library(pinfold_policy_loader STATIC policy_file.cpp)
target_link_libraries(pinfold_policy_loader PUBLIC pinfold_policy_file PRIVATE pinfold_sha256)

# The `pinfold` command links this too, to list the options of `serve` in its help.
add_library(pinfold_serve_options STATIC options.cpp)
target_link_libraries(pinfold_serve_options PUBLIC pinfold_api pinfold_base)

add_executable(pinfold-monitor engine_socket.cpp grants.cpp helper.cpp layers_dir.cpp listener.cpp log_archive.cpp log_service.cpp
               main.cpp service_manager.cpp state.cpp totals.cpp)
target_link_libraries(pinfold-monitor PRIVATE pinfold_policy_loader pinfold_serve_options pinfold_audit
                      pinfold_boost_process nlohmann_json::nlohmann_json)
pinfold_starts_fast(pinfold-monitor)
pinfold_has_heavy_headers(pinfold-monitor)

# It opens, repairs and signs the log, and so holds the key. The benchmark makes its large log with it.
add_library(pinfold_log_owner STATIC log_owner.cpp)
target_link_libraries(pinfold_log_owner PUBLIC pinfold_audit PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(pinfold-monitor PRIVATE pinfold_log_owner)
