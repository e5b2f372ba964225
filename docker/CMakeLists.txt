pinfold_may_include(base docker isolation)

add_executable(pinfold-docker broker.cpp container.cpp engine.cpp engine_info.cpp init_watch.cpp main.cpp
               spec.cpp tar.cpp worktrees.cpp)
target_link_libraries(pinfold-docker PRIVATE pinfold_private_paths pinfold_confinement pinfold_http Threads::Threads
                      nlohmann_json::nlohmann_json)
pinfold_starts_fast(pinfold-docker)

pinfold_has_heavy_headers(pinfold-docker)

add_executable(pinfold-context context_main.cpp)
target_link_libraries(pinfold-context PRIVATE pinfold_confinement nlohmann_json::nlohmann_json)
pinfold_starts_fast(pinfold-context)
