pinfold_layer(methods.cpp server.cpp session.cpp)
