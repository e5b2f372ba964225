# The resumer runs with no C library and replaces its own thread's memory, so it can have none of the hardening or
# the sanitizers that need either.
add_library(pinfold_resumer MODULE entry.cpp resume.cpp save.cpp system.cpp)
target_compile_options(pinfold_resumer PRIVATE
  -O2 -fno-builtin -fno-exceptions -fno-rtti -fno-asynchronous-unwind-tables -fno-stack-protector -fno-sanitize=all
  -fvisibility=hidden -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS)
set(script ${CMAKE_CURRENT_SOURCE_DIR}/resumer.ld)
set_target_properties(pinfold_resumer PROPERTIES LINK_DEPENDS ${script} LINK_OPTIONS "")
target_link_options(pinfold_resumer PRIVATE -nostdlib -s
                    LINKER:-T,${script},-init=pinfold_enter,--no-undefined,--hash-style=gnu,--build-id=none)

add_custom_command(OUTPUT library.cpp DEPENDS pinfold_resumer embed.cmake
                   COMMAND ${CMAKE_COMMAND} -DINPUT=$<TARGET_FILE:pinfold_resumer> -DOUTPUT=library.cpp
                           -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake)
add_library(pinfold_resumer_library STATIC ${CMAKE_CURRENT_BINARY_DIR}/library.cpp)
set_target_properties(pinfold_resumer_library PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # It is not for the linters.
