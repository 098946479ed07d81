spk_add_test(test_encoding SOURCES test_encoding.c)

# Test programs then find the plugins as installed programs do, in ../lib/sparkplug.
file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/tests")
file(CREATE_LINK ../lib "${CMAKE_BINARY_DIR}/tests/lib" SYMBOLIC)
