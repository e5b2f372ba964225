add_library(pinfold_audit STATIC custodian.cpp key.cpp reader.cpp record.cpp reserve.cpp verify.cpp writer.cpp)
target_link_libraries(pinfold_audit PUBLIC pinfold_sha256 PRIVATE OpenSSL::Crypto)
