pinfold_may_include(base isolation)

# The headers in this folder are all that the supervisor may see of the helpers.

# The seccomp filters and the nftables rules are compiled by programs that run on the build machine, and only
# those link libseccomp and libnftnl. This sets `generator` to the program.
function(pinfold_generator name source library)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/${source})
  if(CMAKE_CROSSCOMPILING)
    find_program(PINFOLD_BUILD_CXX NAMES c++ g++ clang++ REQUIRED NO_CMAKE_FIND_ROOT_PATH
                 DOC "A compiler for the build machine, which must have its own libseccomp and libnftnl")
    set(name ${CMAKE_CURRENT_BINARY_DIR}/${name})
    add_custom_command(OUTPUT ${name} DEPENDS ${source}
                       COMMAND ${PINFOLD_BUILD_CXX} -std=c++20 -I${PROJECT_SOURCE_DIR} ${source} -l${library} -o ${name})
  else()
    add_executable(${name} ${source})
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_link_libraries(${name} PRIVATE PkgConfig::${library})
  endif()
  set(generator ${name} PARENT_SCOPE)
endfunction()

pinfold_generator(generate-rules redirect/generate.cpp nftnl)
add_custom_command(OUTPUT rules.cpp DEPENDS ${generator} COMMAND ${generator} rules.cpp)
add_library(pinfold_rules STATIC ${CMAKE_CURRENT_BINARY_DIR}/rules.cpp)
set_target_properties(pinfold_rules PROPERTIES EXPORT_COMPILE_COMMANDS OFF PINFOLD_STATIC ON)

pinfold_generator(generate-filters filters/generate.cpp seccomp)
set(calls ${CMAKE_CURRENT_SOURCE_DIR}/filters/calls.txt)
add_custom_command(OUTPUT filters.cpp DEPENDS ${generator} ${calls}
                   COMMAND ${generator} ${CMAKE_SYSTEM_PROCESSOR} ${calls} filters.cpp)
add_library(pinfold_confinement STATIC ${CMAKE_CURRENT_BINARY_DIR}/filters.cpp)
set_target_properties(pinfold_confinement PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # It is not for the linters.
target_link_libraries(pinfold_confinement PUBLIC pinfold_base)

# A program that is linked statically: init as it runs in any image, and the guard so that it starts quickly.
function(pinfold_static_program target)
  add_executable(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES PINFOLD_STATIC ON)
  target_link_libraries(${target} PRIVATE pinfold_base_static)
  # With the property set either way, CMake appends a -pie or -no-pie that overrides -static-pie.
  set_property(TARGET ${target} PROPERTY POSITION_INDEPENDENT_CODE)
  target_compile_options(${target} PRIVATE -fPIE)
  target_link_options(${target} PRIVATE -static-pie)
endfunction()

pinfold_static_program(pinfold-init
  init/command.cpp init/container.cpp init/descendants.cpp init/disk_brakes.cpp init/draft.cpp init/files.cpp init/folders.cpp
  init/ipc.cpp init/landlock.cpp init/lasting.cpp init/main.cpp init/open_drafts.cpp init/pid_reserve.cpp
  init/proxied_call.cpp init/set_id.cpp init/settling.cpp init/sockets.cpp
  init/spawn.cpp init/task.cpp init/user.cpp init/witness.cpp init/workspace.cpp redirect/install.cpp)
target_link_libraries(pinfold-init PRIVATE pinfold_rules)

pinfold_static_program(pinfold-guard
  guard/git_index.cpp guard/git_settings.cpp guard/host_files.cpp guard/ledger.cpp guard/main.cpp
  guard/presence.cpp guard/repositories.cpp guard/repository_files.cpp)

add_subdirectory(changes)
add_subdirectory(images)
add_subdirectory(layers)
add_subdirectory(meter)
add_subdirectory(recorder)

# For the Docker broker and the command line too.
add_library(pinfold_private_paths STATIC hidden_matches.cpp private_paths.cpp)
target_link_libraries(pinfold_private_paths PUBLIC pinfold_base)

add_executable(pinfold-launcher
  launcher/cgroup.cpp launcher/cgroup_v1.cpp launcher/cgroup_v2.cpp launcher/child.cpp launcher/covers.cpp
  launcher/git_folder.cpp launcher/host_trees.cpp launcher/renewal.cpp launcher/system_files.cpp
  launcher/writable_trees.cpp
  launcher/image.cpp launcher/launcher.cpp launcher/main.cpp launcher/mounts.cpp launcher/names.cpp
  launcher/network.cpp launcher/root.cpp launcher/survey.cpp launcher/users.cpp
  launcher/changes_helper.cpp launcher/layers_helper.cpp launcher/meter_helper.cpp launcher/layers.cpp
  launcher/staged_view.cpp launcher/id_map.cpp launcher/subordinate_ids.cpp
  launcher/callers_folders.cpp launcher/claim.cpp launcher/guard_helper.cpp launcher/mounters.cpp
  launcher/fresh_layers.cpp launcher/recorder_helper.cpp redirect/install.cpp
  launcher/images_helper.cpp launcher/stored_images.cpp launcher/late_requests.cpp launcher/sandbox_root.cpp)
target_link_libraries(pinfold-launcher PRIVATE pinfold_private_paths pinfold_confinement pinfold_rules PkgConfig::cap)
pinfold_starts_fast(pinfold-launcher)
