pinfold_static_program(pinfold-recorder main.cpp marks.cpp threads.cpp)
