pinfold_may_include(base policy protocol)

add_library(pinfold_policy STATIC
  caller_tools.cpp change_rules.cpp common_secrets.cpp deadline.cpp image.cpp place.cpp plan.cpp policy.cpp redactor.cpp
  rules.cpp shell.cpp validate.cpp)
target_link_libraries(pinfold_policy PUBLIC pinfold_api pinfold_base PRIVATE pinfold_protocol fmt::fmt-header-only pinfold_re2)

# Apart, as the supervisor is handed a policy and never parses one.
add_library(pinfold_policy_file STATIC
  change_rule_reader.cpp file.cpp network_reader.cpp pasted_text.cpp profile_reader.cpp toml_reader.cpp
  totals_reader.cpp who_reader.cpp)
target_link_libraries(pinfold_policy_file PUBLIC pinfold_policy PRIVATE fmt::fmt-header-only)
target_include_directories(pinfold_policy_file SYSTEM PRIVATE ${tomlplusplus_INCLUDE_DIRS})
target_compile_definitions(pinfold_policy_file PRIVATE TOML_ENABLE_FORMATTERS=0)
pinfold_has_heavy_headers(pinfold_policy)
pinfold_has_heavy_headers(pinfold_policy_file)
