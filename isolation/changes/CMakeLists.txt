pinfold_static_program(pinfold-changes main.cpp)
