pinfold_may_include(base clients isolation monitor protocol)

add_library(pinfold_client STATIC cpp/caller_tools.cpp cpp/changes.cpp cpp/client.cpp cpp/dial.cpp
            cpp/folders.cpp cpp/git_settings.cpp cpp/host_paths.cpp cpp/images.cpp cpp/link.cpp cpp/network.cpp
            cpp/toolchains.cpp cpp/wire.cpp)
add_library(pinfold::client ALIAS pinfold_client)
target_link_libraries(pinfold_client PUBLIC pinfold_api PRIVATE pinfold_protocol pinfold_base Threads::Threads
                      $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# What the programs behind the `pinfold` command share.
add_library(pinfold_cli STATIC cli/approve.cpp cli/change_text.cpp cli/json_lines.cpp cli/listings.cpp
            cli/nearest.cpp cli/options.cpp cli/parser.cpp cli/terminal.cpp)
target_link_libraries(pinfold_cli PUBLIC pinfold_client pinfold_base fmt::fmt-header-only
                      PRIVATE pinfold_private_paths pinfold_protocol CLI11::CLI11)
target_compile_options(pinfold_cli PRIVATE $<$<CONFIG:Release>:-O1>) # Halves CLI11's time in the compiler.

add_executable(pinfold cli/changes.cpp cli/changes_choice.cpp cli/connect.cpp cli/doctor.cpp cli/forward.cpp
               cli/main.cpp cli/manage.cpp cli/run.cpp cli/serve.cpp cli/status.cpp cli/tools.cpp)
target_link_libraries(pinfold PRIVATE pinfold_cli pinfold_serve_options)
pinfold_starts_fast(pinfold)
add_executable(pinfold-codeact cli/codeact/endpoint.cpp cli/codeact/host_tools.cpp cli/codeact/main.cpp cli/codeact/reply.cpp
               cli/codeact/tool_folder.cpp)
target_link_libraries(pinfold-codeact PRIVATE pinfold_cli pinfold_http nlohmann_json::nlohmann_json)
target_compile_options(pinfold-codeact PRIVATE $<$<CONFIG:Release>:-O1>)
pinfold_has_heavy_headers(pinfold-codeact)

add_executable(pinfold-image-cli cli/image/archive.cpp cli/image/build.cpp cli/image/build_cache.cpp
  cli/image/build_network.cpp cli/image/engine.cpp
               cli/image/main.cpp cli/image/progress.cpp cli/image/pull.cpp cli/image/registries.cpp cli/image/scratch.cpp
               cli/image/tool_process.cpp cli/image/tools.cpp)
target_link_libraries(pinfold-image-cli PRIVATE pinfold_cli pinfold_sha256 nlohmann_json::nlohmann_json)
target_compile_options(pinfold-image-cli PRIVATE $<$<CONFIG:Release>:-O1>)
pinfold_has_heavy_headers(pinfold-image-cli)
set_target_properties(pinfold-image-cli PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

add_executable(pinfold-mcp mcp/changes.cpp mcp/instructions.cpp mcp/main.cpp mcp/protocol.cpp mcp/server.cpp mcp/session.cpp
               mcp/tools.cpp)
target_link_libraries(pinfold-mcp PRIVATE pinfold_cli nlohmann_json::nlohmann_json)
target_compile_options(pinfold-mcp PRIVATE $<$<CONFIG:Release>:-O1>)
pinfold_embed(pinfold-mcp mcp/tools.json)
pinfold_starts_fast(pinfold-mcp)
pinfold_has_heavy_headers(pinfold-mcp)

# It is of no use without the daemon's programs beside it.
add_dependencies(pinfold ${pinfold_helpers})

pinfold_has_heavy_headers(pinfold_client)
set_target_properties(pinfold_client PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
pinfold_has_heavy_headers(pinfold)
set_target_properties(pinfold PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
pinfold_has_heavy_headers(pinfold_cli)
