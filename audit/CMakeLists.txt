pinfold_may_include(audit base)

add_library(pinfold_audit STATIC key.cpp log_file.cpp reader.cpp record.cpp retirement.cpp verify.cpp writer.cpp)
target_link_libraries(pinfold_audit PUBLIC pinfold_sha256 PRIVATE OpenSSL::Crypto -l:libzstd.a)

# Reading and showing the log.
add_library(pinfold_review STATIC review/accounts.cpp review/change_entries.cpp review/entries.cpp review/facts.cpp
            review/filter.cpp review/formats.cpp review/ocsf.cpp review/path_search.cpp review/report.cpp
            review/verdict.cpp)
target_link_libraries(pinfold_review PUBLIC pinfold_audit pinfold_api fmt::fmt-header-only nlohmann_json::nlohmann_json)
target_compile_options(pinfold_review PRIVATE $<$<CONFIG:Release>:-O1>)
pinfold_embed(pinfold_review review/report.css review/report.js)
pinfold_has_heavy_headers(pinfold_review)
