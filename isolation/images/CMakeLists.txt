# libarchive is linked with only the filters that are named in tar.cpp, so it needs no other library.
pinfold_static_program(pinfold-images
  add.cpp archive.cpp export.cpp main.cpp manifest.cpp pack.cpp settings.cpp store.cpp tar.cpp tree.cpp unpack.cpp
  work.cpp ../changes/hash.cpp ../layers/tree.cpp)
pinfold_has_heavy_headers(pinfold-images)
set_source_files_properties(../changes/hash.cpp ../layers/tree.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(pinfold-images PRIVATE OPENSSL_SUPPRESS_DEPRECATED)
target_link_libraries(pinfold-images PRIVATE
  -l:libarchive.a -l:libzstd.a -l:liblzma.a -l:libbz2.a -l:libz.a -l:libcrypto.a)
