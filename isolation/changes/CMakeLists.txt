# The filters are compiled in, as their library may be built with a sanitizer that a static program cannot have.
set(filters ${CMAKE_CURRENT_BINARY_DIR}/../filters.cpp)
set_source_files_properties(${filters} PROPERTIES GENERATED ON SKIP_UNITY_BUILD_INCLUSION ON)
add_library(pinfold_changes_filters OBJECT ${filters})
set_target_properties(pinfold_changes_filters PROPERTIES PINFOLD_STATIC ON EXPORT_COMPILE_COMMANDS OFF)
add_dependencies(pinfold_changes_filters pinfold_confinement)

pinfold_static_program(pinfold-changes
  chain.cpp encoding.cpp fold.cpp hash.cpp node.cpp pack.cpp quota.cpp store.cpp tree.cpp
  index.cpp line_diff.cpp look.cpp main.cpp mirror.cpp pages.cpp patch.cpp plan.cpp swaps.cpp take.cpp undo_order.cpp
  first_indexes.cpp git_index.cpp ../guard/git_index.cpp view.cpp write.cpp)
pinfold_has_heavy_headers(pinfold-changes)
target_compile_definitions(pinfold-changes PRIVATE OPENSSL_SUPPRESS_DEPRECATED)
target_link_libraries(pinfold-changes PRIVATE pinfold_changes_filters -l:libcrypto.a)
