pinfold_static_program(pinfold-layers
  file_copy.cpp lanes.cpp main.cpp marks.cpp records.cpp stack_builder.cpp store.cpp tree.cpp)
