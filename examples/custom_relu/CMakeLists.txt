# cmake -S . -B build -DOPCONFORM_TARGET=cpu && cmake --build build && ctest --test-dir build
cmake_minimum_required(VERSION 3.21)

set(OPCONFORM_TARGET cpu CACHE STRING "What to build the kernels for: cpu, cuda or rocm")
if(OPCONFORM_TARGET STREQUAL rocm)
  # hipcc stands in for nvcc where it finds one, unless it is told the platform.
  set(CMAKE_CXX_COMPILER hipcc)
  set(ENV{HIP_PLATFORM} amd)
  set(CMAKE_CXX_COMPILER_LAUNCHER env HIP_PLATFORM=amd)
  set(CMAKE_CXX_LINKER_LAUNCHER env HIP_PLATFORM=amd)
endif()
project(custom_relu CXX)

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import opconform; print(opconform.get_lib())"
  OUTPUT_VARIABLE opconform_lib OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(opconform REQUIRED PATHS "${opconform_lib}/cmake/opconform")

if(OPCONFORM_TARGET STREQUAL cpu)
  add_library(custom_relu MODULE relu.cc)
elseif(OPCONFORM_TARGET STREQUAL cuda)
  enable_language(CUDA)
  add_library(custom_relu MODULE relu.cc relu.cu)
elseif(OPCONFORM_TARGET STREQUAL rocm)
  set_source_files_properties(relu.cu PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-x;hip")
  add_library(custom_relu MODULE relu.cu)
else()
  message(FATAL_ERROR "OPCONFORM_TARGET=${OPCONFORM_TARGET} must be cpu, cuda or rocm")
endif()
target_link_libraries(custom_relu PRIVATE opconform::extension)

enable_testing()
opconform_add_test(relu_quick custom_relu TIMEOUT 60 ARGS --level quick)
opconform_add_test(relu_standard custom_relu TIMEOUT 300)
