# The programs find each other by their own folder, so an installation can be moved.

if(SKBUILD)
  install(TARGETS pinfold ${pinfold_helpers} DESTINATION pinfold/bin)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(program_dir ${CMAKE_INSTALL_LIBEXECDIR}/pinfold)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/pinfold)
set(data_dir ${CMAKE_INSTALL_DATADIR})

install(TARGETS pinfold ${pinfold_helpers} DESTINATION ${program_dir} COMPONENT main)
file(RELATIVE_PATH command /${CMAKE_INSTALL_BINDIR} /${program_dir}/pinfold)
file(CREATE_LINK ${command} ${CMAKE_CURRENT_BINARY_DIR}/pinfold SYMBOLIC)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/pinfold TYPE BIN COMPONENT main)

set_target_properties(pinfold_client PROPERTIES EXPORT_NAME client)
install(TARGETS pinfold_client pinfold_api pinfold_base pinfold_protocol EXPORT pinfold ARCHIVE COMPONENT main
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT pinfold NAMESPACE pinfold:: FILE pinfold-targets.cmake DESTINATION ${config_dir} COMPONENT main)
install(DIRECTORY ../include/pinfold ${PROJECT_BINARY_DIR}/include/pinfold TYPE INCLUDE COMPONENT main
        FILES_MATCHING PATTERN *.hpp)
configure_package_config_file(pinfold-config.cmake.in pinfold-config.cmake INSTALL_DESTINATION ${config_dir}
                              PATH_VARS program_dir)
write_basic_package_version_file(pinfold-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/pinfold-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/pinfold-config-version.cmake
        DESTINATION ${config_dir} COMPONENT main)

install(DIRECTORY ../protocol/schema DESTINATION ${data_dir}/pinfold COMPONENT main)
install(FILES ../README.md ../CHANGELOG.md TYPE DOC COMPONENT main)
# With what the docs link to, less the tests.
install(DIRECTORY ../docs TYPE DOC COMPONENT main PATTERN __pycache__ EXCLUDE)
install(DIRECTORY ../protocol/schema DESTINATION ${CMAKE_INSTALL_DOCDIR}/protocol COMPONENT main)
install(FILES ../protocol/protocol.toml DESTINATION ${CMAKE_INSTALL_DOCDIR}/protocol COMPONENT main)
install(DIRECTORY ../include TYPE DOC COMPONENT main FILES_MATCHING PATTERN *.hpp)
install(FILES debian/pinfold.service debian/policy.toml DESTINATION ${CMAKE_INSTALL_DOCDIR}/packaging/debian COMPONENT main)
install(DIRECTORY debian/apparmor DESTINATION ${CMAKE_INSTALL_DOCDIR}/packaging/debian COMPONENT main)

find_program(python python3)
if(python AND NOT CMAKE_CROSSCOMPILING AND NOT PINFOLD_SANITIZE)
  add_custom_command(OUTPUT share/man/man1/pinfold.1.gz DEPENDS pinfold ${pinfold_helpers} manual.py
                     COMMAND ${python} -B ${CMAKE_CURRENT_SOURCE_DIR}/manual.py $<TARGET_FILE:pinfold> share)
  add_custom_target(manual ALL DEPENDS share/man/man1/pinfold.1.gz)
  install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/share/ DESTINATION ${data_dir} COMPONENT main)
endif()

# Only in the .deb, whose paths are fixed.
foreach(file_and_folder pinfold.service:/lib/systemd/system policy.toml:/etc/pinfold
                        sysusers/pinfold.conf:/usr/lib/sysusers.d tmpfiles/pinfold.conf:/usr/lib/tmpfiles.d
                        apparmor/pinfold:/usr/share/pinfold/apparmor)
  string(REPLACE ":" ";" parts ${file_and_folder})
  list(POP_FRONT parts file folder)
  install(FILES debian/${file} DESTINATION ${folder} COMPONENT service EXCLUDE_FROM_ALL)
endforeach()
install(PROGRAMS debian/apparmor.sh DESTINATION /usr/share/pinfold COMPONENT service EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_CONTACT "The Pinfold project" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "sandbox supervisor for commands that programs delegate")
set(CPACK_PACKAGE_DESCRIPTION "Runs commands in namespaces or containers under one policy, with limits,\ndeadlines and a signed log.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "uidmap, buildah, crun | runc, slirp4netns")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS skopeo)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "systemd | systemd-sysusers, systemd | systemd-tmpfiles, init-system-helpers")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(file conffiles postinst prerm postrm triggers)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/${file})
endforeach()
include(CPack)
