pinfold_static_program(pinfold-layers main.cpp)
