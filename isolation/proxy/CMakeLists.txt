pinfold_may_include(base isolation)

# What is pure, for the tests to link too.
add_library(pinfold_proxy STATIC addresses.cpp http.cpp inspector.cpp names.cpp)
target_link_libraries(pinfold_proxy PUBLIC pinfold_base PRIVATE Boost::headers OpenSSL::SSL)

add_executable(pinfold-proxy connection.cpp gate.cpp main.cpp redirected.cpp relay.cpp service.cpp stream.cpp)
target_link_libraries(pinfold-proxy PRIVATE pinfold_proxy pinfold_confinement OpenSSL::SSL Threads::Threads)
pinfold_starts_fast(pinfold-proxy)
pinfold_has_heavy_headers(pinfold-proxy)
