add_library(pinfold_client STATIC client.cpp dial.cpp link.cpp wire.cpp)
add_library(pinfold::client ALIAS pinfold_client)
target_link_libraries(pinfold_client PUBLIC pinfold_api PRIVATE pinfold_base nlohmann_json::nlohmann_json Threads::Threads)

add_executable(pinfold cli/approve.cpp cli/artifact.cpp cli/doctor.cpp cli/main.cpp cli/run.cpp cli/sandbox.cpp cli/serve.cpp cli/terminal.cpp)
target_link_libraries(pinfold PRIVATE pinfold_client pinfold_base CLI11::CLI11 fmt::fmt-header-only)
pinfold_starts_fast(pinfold)
# It is of no use without the daemon's programs beside it.
add_dependencies(pinfold pinfold-docker pinfold-init pinfold-launcher pinfold-monitor pinfold-supervisor)

pinfold_has_heavy_headers(pinfold_client)
pinfold_has_heavy_headers(pinfold)
