pinfold_may_include(base isolation)

# The headers in this folder are all that the supervisor may see of the helpers.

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
  init/command.cpp init/container.cpp init/descendants.cpp init/draft.cpp init/files.cpp init/landlock.cpp
  init/lasting.cpp init/listener.cpp init/main.cpp init/proxied_call.cpp init/set_id.cpp init/spawn.cpp init/task.cpp
  init/terminal.cpp init/user.cpp init/workspace.cpp)

pinfold_static_program(pinfold-guard
  guard/git_index.cpp guard/git_settings.cpp guard/host_files.cpp guard/ledger.cpp guard/main.cpp
  guard/presence.cpp guard/repositories.cpp guard/repository_files.cpp)

# For the Docker broker and the command line too.
add_library(pinfold_private_paths STATIC private_paths.cpp)
target_link_libraries(pinfold_private_paths PUBLIC pinfold_base)

add_executable(pinfold-launcher
  launcher/cgroup.cpp launcher/cgroup_v1.cpp launcher/cgroup_v2.cpp launcher/child.cpp launcher/covers.cpp
  launcher/host_trees.cpp launcher/renewal.cpp
  launcher/image.cpp launcher/launcher.cpp launcher/main.cpp launcher/mounts.cpp launcher/names.cpp
  launcher/network.cpp launcher/root.cpp launcher/seccomp.cpp launcher/survey.cpp launcher/users.cpp)
target_link_libraries(pinfold-launcher PRIVATE pinfold_private_paths PkgConfig::cap PkgConfig::seccomp)
pinfold_starts_fast(pinfold-launcher)
