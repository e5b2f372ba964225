pinfold_layer(body.cpp capture.cpp classify.cpp output_pump.cpp plain_text.cpp run.cpp signs.cpp spawn.cpp
              stdin_feed.cpp)
