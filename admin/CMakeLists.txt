add_executable(pinfold-admin accounts.cpp audit.cpp entries.cpp filter.cpp formats.cpp ocsf.cpp report.cpp verdict.cpp
               main.cpp policy.cpp)
target_link_libraries(pinfold-admin PRIVATE pinfold_audit pinfold_cli pinfold_policy_loader nlohmann_json::nlohmann_json)
target_compile_options(pinfold-admin PRIVATE $<$<CONFIG:Release>:-O1>)
pinfold_embed(pinfold-admin report.css report.js)
pinfold_starts_fast(pinfold-admin)
pinfold_has_heavy_headers(pinfold-admin)
