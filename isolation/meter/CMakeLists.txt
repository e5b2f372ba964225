pinfold_static_program(pinfold-meter disks.cpp layer_walk.cpp main.cpp processes.cpp)
