"""Elementary functions."""

from opconform import elementwise_cases, generate_tests

generate_tests(globals(), "sqrt rsqrt exp exp2 expm1 log log1p log2 log10 logaddexp hypot", elementwise_cases)
generate_tests(globals(), "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh", elementwise_cases)
generate_tests(globals(), "erf erfc erfinv", elementwise_cases)
