file(GLOB sources CONFIGURE_DEPENDS *.cpp)
pinfold_layer(${sources})
