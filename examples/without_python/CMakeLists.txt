# cmake -B build -DPython_EXECUTABLE=$(which python) && cmake --build build && build/without_python
#
# That Python must have halidepy. It is needed to build the program, and not to run it.
cmake_minimum_required(VERSION 3.18)
project(without_python C)

find_package(Python REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)
set(HALIDE_TARGET host CACHE STRING "Where the program is to run, such as x86-64-linux-avx2 or arm-64-android")

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(made ${CMAKE_CURRENT_BINARY_DIR})
if(WIN32)
    set(ending lib)
else()
    set(ending a)
endif()

add_custom_command(
    OUTPUT sharpen.h sharpen.${ending}
    COMMAND Python::Interpreter ${here}/sharpen.py -g sharpen -o . -e c_header,static_library target=${HALIDE_TARGET}
    DEPENDS sharpen.py)
add_custom_command(
    OUTPUT stripes.h stripes.${ending}
    COMMAND Python::Interpreter ${here}/stripes.py stripes.onnx
    COMMAND Python::Interpreter -m dnn export stripes.onnx --name stripes --shape 1x1x64x96 --target ${HALIDE_TARGET}
    DEPENDS stripes.py)

add_executable(without_python main.c sharpen.h stripes.h)
target_include_directories(without_python PRIVATE ${made})
target_link_libraries(without_python PRIVATE ${made}/sharpen.${ending} ${made}/stripes.${ending} Threads::Threads)
if(NOT WIN32)
    target_link_libraries(without_python PRIVATE m)
endif()
