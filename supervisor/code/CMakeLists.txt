pinfold_layer(ahead.cpp channel.cpp contexts.cpp dialogue.cpp interpreter.cpp loaders.cpp outputs.cpp schema.cpp
              templates.cpp tools.cpp)
add_subdirectory(resumer)
target_link_libraries(pinfold_code PRIVATE pinfold_re2 pinfold_resumer_library)
target_include_directories(pinfold_code SYSTEM PRIVATE ${valijson_INCLUDE})
pinfold_embed(pinfold_code ahead.py loader.js loader.py notebook.py)
# Optimising Valijson's templates fully takes long, and gains little.
set_source_files_properties(schema.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
