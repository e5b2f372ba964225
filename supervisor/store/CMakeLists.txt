pinfold_layer(artifacts.cpp log.cpp records.cpp)

# It is apart, so that the benchmark can replace it and measure its cost.
add_library(pinfold_log_file STATIC log_file.cpp)
target_link_libraries(pinfold_log_file PUBLIC pinfold_store)
