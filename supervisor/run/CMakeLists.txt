pinfold_layer(body.cpp capture.cpp classify.cpp error_lines.cpp file_obstacles.cpp obstacles.cpp output_pump.cpp
              plain_text.cpp run.cpp signs.cpp spawn.cpp stdin_feed.cpp)
target_link_libraries(pinfold_run PRIVATE pinfold_private_paths)
