pinfold_may_include(base protocol)

add_library(pinfold_protocol STATIC codec.cpp tables.cpp views.cpp)
target_link_libraries(pinfold_protocol PUBLIC pinfold_api $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
                      PRIVATE pinfold_base)

if(PINFOLD_TESTS)
  add_test(NAME Protocol.GeneratedFilesAreFresh COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/generate.py --check)
endif()
