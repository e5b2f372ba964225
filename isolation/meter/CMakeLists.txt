pinfold_static_program(pinfold-meter main.cpp)
