# Reading and showing the log, for the fuzz targets to link too.
add_library(pinfold_review STATIC accounts.cpp entries.cpp filter.cpp formats.cpp ocsf.cpp report.cpp verdict.cpp)
target_link_libraries(pinfold_review PUBLIC pinfold_audit pinfold_cli nlohmann_json::nlohmann_json)
pinfold_embed(pinfold_review report.css report.js)

add_executable(pinfold-admin audit.cpp main.cpp policy.cpp)
target_link_libraries(pinfold-admin PRIVATE pinfold_review pinfold_policy_loader)
pinfold_starts_fast(pinfold-admin)

foreach(target pinfold_review pinfold-admin)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  pinfold_has_heavy_headers(${target})
endforeach()
