# find_package(opconform) finds this file in the folder cmake/opconform under opconform.get_lib().

if(NOT TARGET opconform::extension)
  get_filename_component(_opconform_include "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
  add_library(opconform::extension INTERFACE IMPORTED)
  set_target_properties(opconform::extension PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_opconform_include}"
    INTERFACE_COMPILE_FEATURES cxx_std_17
    INTERFACE_COMPILE_OPTIONS $<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:--expt-relaxed-constexpr>)
endif()

# opconform_add_test(NAME library [TIMEOUT seconds] [ARGS arguments of `opconform run`...])
# A case gets a quarter of the time, so that one which hangs is named in the report before CTest ends the run.
function(opconform_add_test name library)
  cmake_parse_arguments(PARSE_ARGV 2 test "" TIMEOUT ARGS)
  if(test_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "opconform_add_test: unknown arguments: ${test_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT test_TIMEOUT)
    set(test_TIMEOUT 120)
  endif()
  math(EXPR case_timeout "(${test_TIMEOUT} + 3) / 4")
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME ${name} COMMAND Python::Interpreter -m opconform run --place $<TARGET_FILE:${library}>
    --case-timeout ${case_timeout} --out "${CMAKE_CURRENT_BINARY_DIR}/results/${name}" ${test_ARGS})
  set_tests_properties(${name} PROPERTIES TIMEOUT ${test_TIMEOUT})
endfunction()
