#include <iostream>

#include "pinfold/client.hpp"

int main() { std::cout << pinfold::Client().exec({.command = "hostname"}).stdout_stream.text; }
