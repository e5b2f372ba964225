# Warnings and hardening for every target, and the sanitizers for those that can take them.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_FLAGS_DEBUG "-g1")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(CheckPIESupported)
check_pie_supported()

add_compile_options(
  -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wimplicit-fallthrough -Wno-missing-field-initializers
  -fstack-protector-strong -fstack-clash-protection -ffunction-sections -fdata-sections
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack,--gc-sections,--as-needed)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  add_compile_options(-fcf-protection=full)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  add_compile_options(-mbranch-protection=standard)
endif()

if(PINFOLD_SANITIZE)
  # AddressSanitizer cannot be linked statically. A target with this property gets trapping UBSan alone.
  set(static "$<BOOL:$<TARGET_PROPERTY:PINFOLD_STATIC>>")
  add_compile_options(-fsanitize=undefined -fno-sanitize=vptr -fno-sanitize-recover=all -fno-omit-frame-pointer
                      "$<IF:${static},-fsanitize-undefined-trap-on-error,-fsanitize=address>")
  add_link_options("$<$<NOT:${static}>:-fsanitize=address$<COMMA>undefined>")
elseif(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3)
endif()

# The compiler and clang-tidy spend their time in the headers that such a target's files share, so several files
# make one translation unit. Names in their unnamed namespaces must therefore differ.
function(pinfold_has_heavy_headers target)
  set(batch 10)
  if(PINFOLD_FOR_TIDY)
    set(batch 0)
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${batch})
endfunction()

# Loading libstdc++ costs a process about half a millisecond and a megabyte and a half.
function(pinfold_starts_fast target)
  if(NOT PINFOLD_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc)
  endif()
endfunction()

# For each file, such as a.css: a header "a.css.inc" that holds its text as a string literal.
function(pinfold_embed target)
  foreach(file ${ARGN})
    file(READ ${file} text)
    get_filename_component(name ${file} NAME)
    file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()

# Lets the targets of the current CMake folder include headers from these source folders, and from no others. The
# source root is on no include path, so an include against the order of the layers fails to build.
function(pinfold_may_include)
  set(view ${CMAKE_CURRENT_BINARY_DIR}/may_include)
  file(REMOVE_RECURSE ${view})
  foreach(folder ${ARGN})
    get_filename_component(parent ${view}/${folder} DIRECTORY)
    file(MAKE_DIRECTORY ${parent})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${view}/${folder} SYMBOLIC)
  endforeach()
  set_property(DIRECTORY PROPERTY INCLUDE_DIRECTORIES ${view})
  set_property(DIRECTORY PROPERTY COMPILE_OPTIONS ${pinfold_options} -ffile-prefix-map=${view}/=)
endfunction()
get_directory_property(pinfold_options COMPILE_OPTIONS)
