pinfold_may_include(audit base clients monitor policy protocol)

# Apart, so that `pinfold run` need not load the libraries of `pinfold audit` and `pinfold policy`.
add_executable(pinfold-admin audit.cpp main.cpp policy.cpp replay.cpp)
target_link_libraries(pinfold-admin PRIVATE pinfold_cli pinfold_review pinfold_policy_loader)
target_compile_options(pinfold-admin PRIVATE $<$<CONFIG:Release>:-O1>)
pinfold_starts_fast(pinfold-admin)
pinfold_has_heavy_headers(pinfold-admin)
