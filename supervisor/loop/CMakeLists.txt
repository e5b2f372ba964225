pinfold_layer(json.cpp line_socket.cpp loop.cpp workers.cpp)
