# The headers in this folder are all that the supervisor may see of the helpers.

add_executable(pinfold-init
  init/command.cpp init/container.cpp init/descendants.cpp init/files.cpp init/landlock.cpp init/lasting.cpp
  init/listener.cpp init/main.cpp init/spawn.cpp init/task.cpp init/terminal.cpp init/user.cpp init/workspace.cpp)
set_target_properties(pinfold-init PROPERTIES PINFOLD_STATIC ON)
target_link_libraries(pinfold-init PRIVATE pinfold_base_static)
# With the property set either way, CMake appends a -pie or -no-pie that overrides -static-pie.
set_property(TARGET pinfold-init PROPERTY POSITION_INDEPENDENT_CODE)
target_compile_options(pinfold-init PRIVATE -fPIE)
target_link_options(pinfold-init PRIVATE -static-pie)

add_executable(pinfold-launcher
  launcher/cgroup.cpp launcher/cgroup_v1.cpp launcher/cgroup_v2.cpp launcher/child.cpp launcher/host_trees.cpp
  launcher/image.cpp launcher/launcher.cpp launcher/main.cpp launcher/mounts.cpp launcher/names.cpp
  launcher/network.cpp launcher/root.cpp launcher/seccomp.cpp launcher/survey.cpp launcher/users.cpp)
target_link_libraries(pinfold-launcher PRIVATE pinfold_base PkgConfig::cap PkgConfig::seccomp)
pinfold_starts_fast(pinfold-launcher)
